package broker

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// accessWatches are the connections and calls that last, and must end if their caller loses access.
type accessWatches struct {
	mu      sync.Mutex
	recheck map[*func()]struct{}
}

// WhileAllowed returns a context that ends, with the refusal as its cause, once the caller's login
// has ended or the caller has lost the right to op on any of the resources. It ends a moment after
// the change, so whoever hands out data must still call Authorize for each piece.
func (b *core) WhileAllowed(ctx context.Context, op acl.Operation, on ...acl.Resource) (context.Context, context.CancelFunc) {
	p := acl.PrincipalOf(ctx)
	if !b.cfg.Auth || p == nil {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	recheck := func() {
		err := b.CheckLogin(ctx)
		for i := 0; err == nil && i < len(on); i++ {
			err = b.Authorize(ctx, op, on[i])
		}
		if err != nil {
			cancel(err)
		}
	}
	leaveSession := func() bool { return false }
	if p.Session != nil {
		leaveSession = context.AfterFunc(p.Session, recheck)
	}
	stopExpiry := func() bool { return false }
	if !p.Expires.IsZero() {
		stopExpiry = time.AfterFunc(time.Until(p.Expires), recheck).Stop
	}
	w := &b.accessWatches
	w.mu.Lock()
	if w.recheck == nil {
		w.recheck = map[*func()]struct{}{}
	}
	w.recheck[&recheck] = struct{}{}
	w.mu.Unlock()
	recheck()
	return ctx, func() {
		leaveSession()
		stopExpiry()
		w.mu.Lock()
		delete(w.recheck, &recheck)
		w.mu.Unlock()
		cancel(nil)
	}
}

// followAccess checks every watch again after each change of users or ACLs, until the broker closes.
func (b *core) followAccess() {
	for seen := new(meta.View); ; {
		v := b.View()
		if !maps.Equal(v.Users, seen.Users) || !slices.Equal(v.ACLs, seen.ACLs) {
			b.accessWatches.mu.Lock()
			watches := slices.Collect(maps.Keys(b.accessWatches.recheck))
			b.accessWatches.mu.Unlock()
			for _, recheck := range watches {
				(*recheck)()
			}
		}
		seen = v
		select {
		case <-v.Superseded():
		case <-b.life.Done():
			return
		}
	}
}
