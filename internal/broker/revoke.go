package broker

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// enforcePatience is how long a change of users or ACLs waits for a node that is slow to apply it.
const enforcePatience = 5 * time.Second

// awaitMetadata returns once a node's View has reached an index.
var awaitMetadata = shard.Define[uint64, shard.None](0x0630, shard.ModeRequest, "node.awaitMetadata").Since(shard.Rules2)

func init() {
	handleNode(awaitMetadata, func(b *Broker, ctx context.Context, index *uint64) (*shard.None, error) {
		_, err := b.awaitView(ctx, *index)
		return &shard.None{}, err
	})
}

// changeAccess is command for a change of users or ACLs. It returns once every live node enforces it.
func changeAccess[Req any](ctx context.Context, b *Broker, c meta.Command[Req], req *Req) error {
	done, err := command(ctx, b, c, req)
	if err != nil || !b.Clustered() || b.router.Rules() < shard.Rules2 {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, enforcePatience)
	defer cancel()
	var calls sync.WaitGroup
	for id := range b.View().Nodes {
		if !b.Alive(id) {
			continue
		}
		calls.Go(func() {
			// The change is stored, so this is no failure of it: the node enforces it when it catches up.
			if _, err := callNode(ctx, b, id, awaitMetadata, &done.Index); err != nil {
				b.log.Warn("a node has yet to apply a change of users or ACLs", "node", id, "error", err)
			}
		})
	}
	calls.Wait()
	return nil
}

// accessWatches are the connections and calls that last, and must end if their caller loses access.
type accessWatches struct {
	mu      sync.Mutex
	recheck map[*func()]struct{}
}

// WhileAllowed returns a context that ends, with the refusal as its cause, once the caller's login
// has ended or the caller has lost the right to op on any of the resources. It ends a moment after
// the change, so whoever hands out data must still call Authorize for each piece.
func (b *Broker) WhileAllowed(ctx context.Context, op acl.Operation, on ...acl.Resource) (context.Context, context.CancelFunc) {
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
		w.mu.Lock()
		delete(w.recheck, &recheck)
		w.mu.Unlock()
		cancel(nil)
	}
}

// followAccess checks every watch again after each change of users or ACLs, until the broker closes.
func (b *Broker) followAccess() {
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
