-- A job's marks are letters, whose meanings format.py has.
local marks = {}

function marks.has(job, mark)
  return job.marks:find(mark, 1, true) ~= nil
end

function marks.add(job, mark)
  if not marks.has(job, mark) then job.marks = job.marks .. mark end
end

function marks.remove(job, mark)
  job.marks = job.marks:gsub(mark, '')
end

return marks
