package fault

// Queues.
var (
	UnknownQueue = define("unknown_queue", ClassNotFound, 69)
	// LeaseLost refuses to settle a record for a worker that does not hold it.
	LeaseLost = define("lease_lost", ClassConflict, 121)
)
