package meta

import "github.com/oncelog/oncelog/internal/shard"

// RequireLogins records whether clients must log in. It is safe to send again.
var RequireLogins = define(0x0165, "RequireLogins", func(e *edit, required *bool) error {
	e.LoginsRequired = *required
	return nil
}).since(shard.Rules2)
