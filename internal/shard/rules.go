package shard

import "github.com/oncelog/oncelog/internal/base/fault"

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

// RequireOp is Require for a message.
func RequireOp(inForce uint16, code Code) error {
	if inForce < RulesNewest {
		if op := Lookup(code); op != nil {
			return Require(inForce, op.FirstRules(), op.String())
		}
	}
	return nil
}

// Admit turns away a node whose build lacks the rules in force.
func Admit(node NodeID, has, inForce uint16) error {
	if has >= inForce {
		return nil
	}
	return fault.New(fault.NewerFormat, "node %d runs a release that has version %d of the rules, and version %d is in force: upgrade oncelog on that node", node, has, inForce)
}

// NewerRules returns the error for an entry that this build must not apply.
func NewerRules(found, known uint16) error {
	return fault.New(fault.NewerFormat, "an entry follows version %d of the rules, and this build knows version %d: upgrade oncelog", found, known)
}
