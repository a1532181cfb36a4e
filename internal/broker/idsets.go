package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/idset"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// DefaultIDSet is the set behind Shackle's routes. It is made when it is first named.
const DefaultIDSet = "default"

const (
	idWindowDefault    = 30 * 24 * time.Hour
	lockTimeoutDefault = 30 * time.Second
	// idSetShardsDefaultMax caps the default of one shard for each node.
	idSetShardsDefaultMax = 8
)

// IDSetOptions are an ID set's settings. Zero is the default, or to AlterIDSet no change.
type IDSetOptions struct {
	Window      time.Duration
	LockTimeout time.Duration
	Shards      int
}

func (o IDSetOptions) check() error {
	switch {
	case o.Window != 0 && (o.Window < time.Millisecond || o.Window > idset.WindowMax):
		return fault.New(fault.InvalidSetting, "an ID set's window must be between 1 ms and 100 years, not %v", o.Window)
	case o.LockTimeout != 0 && (o.LockTimeout < time.Millisecond || o.LockTimeout > idset.LockTimeoutMax):
		return fault.New(fault.InvalidSetting, "an ID set's lock timeout must be between 1 ms and 7 days, not %v", o.LockTimeout)
	}
	return nil
}

// IDSet returns the ID set of a name, to a caller who may describe it.
func (b *idSetOps) IDSet(ctx context.Context, name string) (*meta.IDSet, error) {
	return b.idSetFor(ctx, acl.Describe, name)
}

// idSetFor checks the right before it looks, so that a refusal says nothing of what exists.
func (b *idSetOps) idSetFor(ctx context.Context, op acl.Operation, name string) (*meta.IDSet, error) {
	if err := b.Authorize(ctx, op, acl.IDSet(name)); err != nil {
		return nil, err
	}
	if s := b.View().IDSets[name]; s != nil && b.life.Err() == nil {
		return s, nil
	}
	v, err := b.FreshView(ctx)
	if err != nil {
		return nil, err
	}
	if name != DefaultIDSet || v.IDSets[name] != nil {
		return v.IDSet(name)
	}
	return b.EnsureIDSet(acl.Trusted(ctx), name, IDSetOptions{})
}

// EnsureIDSet returns the set of a name, creating or altering it to match o.
// It needs only the right to describe a set that matches already.
func (b *idSetOps) EnsureIDSet(ctx context.Context, name string, o IDSetOptions) (*meta.IDSet, error) {
	if err := b.Authorize(ctx, acl.Describe, acl.IDSet(name)); err != nil {
		return nil, err
	}
	for {
		v, err := b.FreshView(ctx)
		if err != nil {
			return nil, err
		}
		if s := v.IDSets[name]; s != nil {
			if (o.Window == 0 || o.Window == s.Window) && (o.LockTimeout == 0 || o.LockTimeout == s.LockTimeout) && (o.Shards == 0 || o.Shards == len(s.Shards)) {
				return s, nil
			}
			return b.AlterIDSet(ctx, name, o)
		}
		if s, err := b.CreateIDSet(ctx, name, o); !errors.Is(err, fault.AlreadyExists) {
			return s, err
		}
	}
}

// IDSets returns the sets that the caller may describe, in order of name.
func (b *idSetOps) IDSets(ctx context.Context) ([]*meta.IDSet, error) {
	v, err := b.FreshView(ctx)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(v.SortedIDSets(), func(s *meta.IDSet) bool {
		return b.Authorize(ctx, acl.Describe, acl.IDSet(s.Name)) != nil
	}), nil
}

// CreateIDSet returns once every shard of the new set can take calls.
func (b *idSetOps) CreateIDSet(ctx context.Context, name string, o IDSetOptions) (*meta.IDSet, error) {
	if b.Authorize(ctx, acl.Create, acl.Cluster) != nil {
		if err := b.Authorize(ctx, acl.Create, acl.IDSet(name)); err != nil {
			return nil, err
		}
	}
	if err := o.check(); err != nil {
		return nil, err
	}
	req := &meta.IDSetRequest{
		Name: name, ID: newUUID(), Shards: cmp.Or(o.Shards, min(len(b.View().Nodes), idSetShardsDefaultMax)),
		Window: cmp.Or(o.Window, idWindowDefault), LockTimeout: cmp.Or(o.LockTimeout, lockTimeoutDefault),
	}
	if err := meta.CheckIDSetName(name); err != nil {
		return nil, err
	}
	return b.changeIDSet(ctx, meta.CreateIDSet, req)
}

// AlterIDSet returns once every shard has the new settings. A longer window
// does not bring back IDs that have expired, and held locks keep their deadlines.
func (b *idSetOps) AlterIDSet(ctx context.Context, name string, o IDSetOptions) (*meta.IDSet, error) {
	s, err := b.idSetFor(ctx, acl.Alter, name)
	if err != nil {
		return nil, err
	}
	if o.Shards != 0 && o.Shards != len(s.Shards) {
		return nil, fault.New(fault.InvalidSetting, "ID set %q has %d shards, and their number cannot change", name, len(s.Shards))
	}
	if err := o.check(); err != nil {
		return nil, err
	}
	return b.changeIDSet(ctx, meta.AlterIDSet, &meta.IDSetRequest{Name: name, ID: s.ID, Window: o.Window, LockTimeout: o.LockTimeout})
}

func (b *idSetOps) changeIDSet(ctx context.Context, c meta.Command[meta.IDSetRequest], req *meta.IDSetRequest) (*meta.IDSet, error) {
	v, err := node.Change(ctx, b.node, c, req, false)
	if err != nil {
		return nil, err
	}
	s, err := v.IDSet(req.Name)
	if err != nil {
		return nil, err
	}
	return s, fanout.Each(ctx, s.Shards, func(ctx context.Context, _ int, id shard.ID) error { return b.node.TickIDs(ctx, v, s, id) })
}

// DeleteIDSet forgets a set with all its IDs and locks.
func (b *idSetOps) DeleteIDSet(ctx context.Context, s *meta.IDSet) error {
	if err := b.Authorize(ctx, acl.Delete, acl.IDSet(s.Name)); err != nil {
		return err
	}
	_, err := node.Change(ctx, b.node, meta.DeleteIDSet, &meta.IDSetRequest{Name: s.Name, ID: s.ID}, false)
	return err
}

// DescribeIDSet returns the figures of each of a set's shards.
func (b *idSetOps) DescribeIDSet(ctx context.Context, s *meta.IDSet) ([]idset.Stats, error) {
	if err := b.Authorize(ctx, acl.Describe, acl.IDSet(s.Name)); err != nil {
		return nil, err
	}
	return b.node.DescribeIDSet(ctx, s)
}

// PreviewIDSet returns a sentence if AlterIDSet would forget IDs now.
func (b *idSetOps) PreviewIDSet(ctx context.Context, name string, o IDSetOptions) ([]string, error) {
	s, err := b.idSetFor(ctx, acl.Alter, name)
	if err == nil {
		err = o.check()
	}
	if err != nil || o.Window == 0 || o.Window >= s.Window {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, previewTimeout)
	defer cancel()
	shards, err := b.DescribeIDSet(ctx, s)
	if err != nil {
		return []string{fmt.Sprintf("ID set %s may forget IDs, which could not be counted: %v.", name, err)}, nil
	}
	var total idset.Stats
	for _, stats := range shards {
		total.Add(stats)
	}
	if total.Store.Oldest == 0 || total.OldestAge < o.Window {
		return nil, nil
	}
	return []string{fmt.Sprintf("ID set %s forgets the IDs older than %s, of about %d.", name, settings.FormatMillis(o.Window.Milliseconds()), total.Store.IDs)}, nil
}
