package fault

// Failures of the cluster that a mirror copies.
var (
	SourceUnavailable = define("source_unavailable", ClassUnavailable, 8)
	SourceRefused     = define("source_refused", ClassConflict, 44)
)
