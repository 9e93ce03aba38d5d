-- Chunks of bulky values, named by content, and the pages of large commits.
-- A chunk that goes up for a write which may lose a race is provisional: `blobs` counts the uploads that hold it.
-- It stays if one of those writes lands, and goes with the last one otherwise.
local function count_of(field)
  return join($Blob.uploads, field)
end

function Uploads.add(task, upload, field, chunk)
  local is_new = call('HSETNX', task.key.blobs, field, chunk) == 1
  if not upload then return is_new or call('HDEL', task.key.blobs, count_of(field)) end
  if (is_new or call('HEXISTS', task.key.blobs, count_of(field)) == 1) and Links.add(task, $Index.upload, upload, field) then
    call('HINCRBY', task.key.blobs, count_of(field), 1)
  end
end

-- {upload, landed}
function Uploads.close_upload(task, job)
  local limit = math.ceil(budget * 2)
  local fields = members(task.key.links, join($Index.upload, job.upload), limit)
  for _, field in ipairs(fields) do
    Links.remove(task, $Index.upload, job.upload, field)
    if job.landed and not field:find('^' .. $Blob.page .. ':') then
      call('HDEL', task.key.blobs, count_of(field))
    elseif call('HEXISTS', task.key.blobs, count_of(field)) == 1 and call('HINCRBY', task.key.blobs, count_of(field), -1) == 0 then
      call('HDEL', task.key.blobs, field, count_of(field))
    end
  end
  budget = budget - 0.25 - #fields / 2
  return #fields < limit
end

function Uploads.close(task, upload, landed)
  if upload then Jobs.add(task, {kind = 'close_upload', upload = upload, landed = landed or nil}) end
end

-- A step remembers its attempt's upload, so that it is closed however the attempt ends.
function Uploads.close_for_step(task, step, landed)
  Uploads.close(task, step.upload, landed)
  step.upload = nil
end
