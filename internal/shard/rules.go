package shard

import "github.com/oncelog/oncelog/internal/fault"

// The versions of the rules by which entries are applied. A machine that changes what it
// decides keeps the old decision for an Entry whose Rules is lower.
const (
	Rules1 uint16 = 1
	Rules2 uint16 = 2
	// RulesNewest is the version that this build applies.
	RulesNewest = Rules2
)

// Require refuses a feature that came with a later version of the rules than the one in force.
func Require(inForce, first uint16, feature string) error {
	if inForce >= first {
		return nil
	}
	return fault.New(fault.Unsupported, "%s needs version %d of the rules, and the cluster is on version %d until every node has been upgraded; "+
		"`oncelog cluster status` shows each node's version", feature, first, inForce)
}

// NewerRules returns the error for an entry that this build must not apply.
func NewerRules(found, known uint16) error {
	return fault.New(fault.NewerFormat, "an entry follows version %d of the rules, and this build knows version %d: upgrade oncelog", found, known)
}
