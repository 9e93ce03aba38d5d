#!lua
-- An operator's edit of the plan.
-- args: tasks, report (see lib/commit). Events: task.replanned
return Calls.steer(function(task)
  local outcome = args.report.pages and PagedCommit.collect(task, args.report)
  if not outcome and Tasks.is_over(task) then
    Uploads.close(task, args.report.upload, false)
    return refuse('conflict', "task '" .. task.id .. "' has ended, so it takes no more steps; create it with keep_open=True")
  end
  outcome = outcome or Commit.run(task, nil, args.report)
  if outcome.verdict == 'busy' then return refuse('busy') end
  if outcome.verdict ~= 'ok' then return refuse('outdated', 'the plan changed meanwhile') end
end)
