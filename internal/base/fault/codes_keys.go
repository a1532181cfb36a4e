package fault

// Fingerprint keys and passwords.
var (
	// StaleKey refuses IDs that were fingerprinted without the newest key. Nothing was applied.
	StaleKey             = define("stale_key", ClassUnavailable, 19)
	BadCredential        = define("bad_credential", ClassInvalid, 93)
	UnsupportedMechanism = define("unsupported_mechanism", ClassInvalid, 33)
	IllegalLoginState    = define("illegal_login_state", ClassInvalid, 34)
)
