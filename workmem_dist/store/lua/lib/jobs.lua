-- Queues the jobs of lib/cascade.
--include task
local function add_job(task, job)
  task.new_jobs[#task.new_jobs + 1] = job
end

-- Reopening goes before everything else, and no step is claimed until it is done: a ready step may be next to block.
local function add_urgent_job(task, job)
  task.state.spreading, task.state.jobs = true, call('LPUSH', task.key.jobs, cjson.encode(job))
end
