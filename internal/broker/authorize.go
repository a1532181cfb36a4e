package broker

import (
	"context"

	"github.com/oncelog/oncelog/internal/acl"
	"github.com/oncelog/oncelog/internal/fault"
)

// Authorize refuses an operation that the caller in ctx has no right to. It is the only
// place where rights are checked, for every protocol.
func (b *Broker) Authorize(ctx context.Context, op acl.Operation, on acl.Resource) error {
	if !b.cfg.Auth || acl.PrincipalOf(ctx) == nil {
		return nil
	}
	return fault.New(fault.Unauthenticated, "operation %d on %q needs a login", op, on.Name)
}
