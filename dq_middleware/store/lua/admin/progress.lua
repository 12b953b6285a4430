-- Returns what a running job has last reported of its progress, or nothing.
--
--arg id  text
return require('call.context').open(args):call('GET', 'progress:' .. args.id)
