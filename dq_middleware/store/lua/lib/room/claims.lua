-- Workers' claims on jobs, by when each expires. A claim's token is `FENCE-NUMBER@WORKER`.
-- A job keeps its last token after the claim has lapsed, so a worker that is late can still end it.
local claims = {}

function claims.new_token(fence, number, worker)
  return string.format('%s-%d@%s', fence, number, worker)
end

function claims.made_at(token)
  return tonumber(token:match('^%d+'))
end

-- With false for a time, it ends the claim. The caller puts the job.
function claims.set(ctx, job, expiry)
  ctx.claim_changes = ctx.claim_changes or {}
  ctx.claim_changes[job.id], job.is_claimed = expiry, expiry and true or nil
end

-- When the claim lapses unless it is renewed. Returns nothing if it has lapsed, or if there is none.
function claims.lapses_at(ctx, job)
  if not job.is_claimed then return nil end
  local expiry = ctx.claim_changes and ctx.claim_changes[job.id] or tonumber(ctx:call('ZSCORE', 'claims', job.id)) or 0
  if expiry <= ctx.now then
    expiry = math.max(expiry, tonumber(ctx:call('ZSCORE', 'vouched', job.claim:match('@(.*)$') or '')) or 0)
  end
  return require('guards.silences').lapses_at(ctx, expiry)
end

return claims
