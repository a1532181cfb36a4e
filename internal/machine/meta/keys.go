package meta

import (
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

// The commands on fingerprint keys. Each is safe to send again.
var (
	// RotateKey makes a key the newest. Its generation must be the next.
	RotateKey = define(0x0138, "RotateKey", rotateKey)
	// RetireKeys drops the keys older than a generation, but never the newest.
	RetireKeys = define(0x0139, "RetireKeys", retireKeys)
)

func rotateKey(e *edit, key *idstore.Key) error {
	switch {
	case slices.Contains(e.Keys, *key):
		return nil
	case len(e.Keys) == 0 || key.Generation != e.Keys[0].Generation+1:
		return fault.New(fault.PolicyViolation, "the fingerprint key was rotated by someone else just now")
	case len(e.Keys) >= idstore.KeysMax:
		return fault.New(fault.LimitReached, "%d fingerprint keys are in use, which is the limit; the key can be rotated "+
			"again once the IDs stored under key %d have expired", len(e.Keys), e.Keys[len(e.Keys)-1].Generation)
	}
	e.Keys, e.KeysVersion = append(idstore.Keys{*key}, e.Keys...), e.index
	return nil
}

func retireKeys(e *edit, oldest *idstore.Generation) error {
	kept := len(e.Keys)
	for kept > 1 && e.Keys[kept-1].Generation < *oldest {
		kept--
	}
	if kept < len(e.Keys) {
		e.Keys, e.KeysVersion = slices.Clone(e.Keys[:kept]), e.index
	}
	return nil
}
