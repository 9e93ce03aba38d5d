-- A commit that is too large for one call is an exclusive job, which anyone can carry on if its sender dies.
-- The sender hears 'busy' and sends its report again, until it collects the outcome.
local function page_field(report, number)
  return table.concat({$Blob.page, report.upload, number}, ':')
end

function PagedCommit.start(task, report)
  -- Redis may have lost the upload in a failover.
  if call('HEXISTS', task.key.blobs, page_field(report, report.pages)) == 0 then return {verdict = 'stale'} end
  call('HSET', task.key.ledger, $Ledger.report, cjson.encode(report))
  Jobs.add_exclusive(task, {kind = 'commit', page = 1})
  return {verdict = 'busy'}
end

function PagedCommit.collect(task, report)
  local field = join($Ledger.outcome, report.upload)
  local outcome = call('HGET', task.key.ledger, field)
  if outcome then call('HDEL', task.key.ledger, field) end
  return outcome and cjson.decode(outcome)
end

local function next_page(task, job, report)
  local stored = call('HGET', task.key.blobs, page_field(report, job.page))
  job.page, budget = job.page + 1, budget - 1 - #stored / $CHARACTERS_A_UNIT
  return cjson.decode(stored)
end

-- Does one page: {page, commit}. It has a `commit` once every page is checked.
function PagedCommit.commit(task, job)
  local report, outcome = cjson.decode(call('HGET', task.key.ledger, $Ledger.report)), nil
  local step = report.step and Steps.edit(task, report.step)
  if job.page > report.pages and job.commit then
    outcome = Commit.finish(task, step, report, job.commit)
  elseif job.page > report.pages then
    job.page, job.commit = 1, Commit.begin(task, step, report)
  elseif job.commit then
    Commit.apply(task, step, report, next_page(task, job, report), job.commit)
  else
    outcome = Commit.check(task, step, report, next_page(task, job, report))
  end
  if not outcome then return false end
  call('HDEL', task.key.ledger, $Ledger.report)
  call('HSET', task.key.ledger, join($Ledger.outcome, report.upload), cjson.encode(outcome))
  return true
end
