package fault

// Members and moves.
var (
	NodeRemoved          = define("node_removed", ClassConflict, -1)
	NoMove               = define("no_move", ClassConflict, 85)
	ElectionNotNeeded    = define("election_not_needed", ClassConflict, 84)
	PreferredUnavailable = define("preferred_leader_unavailable", ClassUnavailable, 80)
)
