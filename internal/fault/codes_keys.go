package fault

// StaleKey refuses IDs that were fingerprinted without the newest key. Nothing was applied.
var StaleKey = define("stale_key", ClassUnavailable, 19)
