#!lua
-- Stores chunks, which stay unseen until a write that names them lands. See lib/uploads.
-- args: tasks, fields, upload (if they are provisional), step, token. ARGV[2] and on: the chunks.
return Calls.write(function(task, step)
  if step and args.upload and step.upload ~= args.upload then
    Uploads.close_for_step(task, Steps.edit(task, args.step), false)
    step.upload = args.upload
  end
  for i, field in ipairs(args.fields) do Uploads.add(task, args.upload, field, ARGV[i + 1]) end
end)
