package node

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/shard"
)

// reconcileEvery is how soon a failed pass is repeated. In a cluster it is also how often every
// shard is looked at, so that a partition's new leader gets settings that its last one missed,
// and a plan as new as the one that its last one followed.
const reconcileEvery = 500 * time.Millisecond

// followMetadata reconciles after each change, until the node closes.
func (n *Node) followMetadata() {
	report := n.reporter("matching the node to the metadata")
	var again <-chan time.Time
	var whole *meta.View // of the last pass that was told to look at every shard
	for {
		v := n.View()
		err := n.reconcile(n.life)
		report(err)
		if again == nil && (err != nil || n.Clustered()) {
			again = time.After(reconcileEvery)
		}
		select {
		case <-v.Superseded():
		case <-again:
			if again = nil; err == nil && v == whole && n.replicasMatch(v) {
				continue
			}
			if n.reconciling.Acquire(n.life, 1) != nil {
				return
			}
			whole, n.reconciled = v, nil
			n.reconciling.Release(1)
		case <-n.life.Done():
			return
		}
	}
}

// replicasMatch reports whether a View that every shard has been matched to still needs no pass:
// no replica has arrived of a removed shard, and no partition that is led here lacks its settings.
func (n *Node) replicasMatch(v *meta.View) bool {
	var t *meta.Topic
	for _, r := range n.driver.Replicas() {
		spec := r.Spec()
		if v.Removed(spec.ID) {
			return false
		}
		if spec.Kind != shard.KindPartition || !r.Status().Leading {
			continue
		}
		if t == nil || t.Name != spec.Name {
			t = v.Topics.Get(spec.Name)
		}
		if t != nil && !configured(r, configVersion(v, t)) {
			return false
		}
	}
	return true
}

// reconcile makes this node's shards, and the settings of the partitions that it leads, match the
// newest View. It looks only at what has changed since the last pass that succeeded, and may be
// cut short and repeated at any point.
func (n *Node) reconcile(ctx context.Context) error {
	upgradeErr := n.upgradeMetadata(ctx)
	if err := n.reconciling.Acquire(ctx, 1); err != nil { // A pass may wait for a stalled disk.
		return context.Cause(ctx)
	}
	defer n.reconciling.Release(1)
	v := n.View()
	if !v.Ready() || v == n.reconciled {
		return upgradeErr
	}
	ids, partial := v.ChangedSince(n.reconciled)
	if !partial {
		ids = n.everyShard(v)
	}
	if err := n.host(ctx, v, ids, partial); err != nil {
		return err
	}
	if err := n.configureLed(ctx, v, ids); err != nil {
		return err
	}
	n.reconciled = v
	return upgradeErr
}

// everyShard returns the View's shards, and the removed ones that this node still holds.
func (n *Node) everyShard(v *meta.View) []shard.ID {
	ids := v.Shards.Keys()
	for _, r := range n.driver.Replicas() {
		if id := r.Spec().ID; v.Removed(id) {
			ids = append(ids, id)
		}
	}
	return ids
}

// host starts or removes this node's replicas of some shards, which unless partial is set are all of them.
func (n *Node) host(ctx context.Context, v *meta.View, ids []shard.ID, partial bool) error {
	var removed []shard.ID
	var missing []shard.Spec
	for _, id := range ids {
		switch held := n.driver.Replica(id) != nil; {
		case held && v.Removed(id):
			removed = append(removed, id)
		case !held && !v.Removed(id):
			missing = append(missing, v.Shards.Get(id).Spec)
		}
	}
	// Removal comes first, since a topic made again takes the old one's directories.
	if len(removed) > 0 {
		if err := n.driver.Remove(ctx, removed...); err != nil {
			return err
		}
	}
	switch {
	case n.Clustered() && partial:
		return n.cfg.Cluster.HostChanged(ctx, v, ids)
	case n.Clustered():
		return n.cfg.Cluster.Host(ctx, v)
	case len(missing) == 0:
		return nil
	}
	return n.driver.Start(ctx, missing...)
}

// PartitionConfig is what each of a topic's partitions should have.
func PartitionConfig(v *meta.View, t *meta.Topic) *partition.Config {
	c := &partition.Config{
		Version: configVersion(v, t), Settings: t.Settings, Partitions: int32(len(t.Partitions)), Keys: v.Keys, Homes: t.Homes,
	}
	if t.Mirrored != nil {
		c.Mirror = partition.Mirroring{Name: t.Mirrored.Mirror.Name, Copying: v.Copying(t)}
	}
	return c
}

func configVersion(v *meta.View, t *meta.Topic) uint64 { return max(t.Version, v.KeysVersion) }

// configured reports whether a replica has a configuration of at least a version.
func configured(r shard.Replica, version uint64) bool {
	p, _ := r.Machine().(*partition.Partition)
	if p == nil {
		return false
	}
	have := p.Config()
	return have != nil && have.Version >= version
}

// configureLed proposes to those of the shards that are stale partitions led by this node, all in one commit.
func (n *Node) configureLed(ctx context.Context, v *meta.View, ids []shard.ID) error {
	var (
		pending sync.WaitGroup
		mu      sync.Mutex
		failure error
	)
	done := shard.CompletionFunc(func(_ any, err error) {
		defer pending.Done()
		mu.Lock()
		defer mu.Unlock()
		if failure == nil && !errors.Is(err, fault.NotLeader) {
			failure = err
		}
	})
	entries := map[*meta.Topic][]byte{}
	for _, id := range ids {
		r, at := n.driver.Replica(id), v.Shards.Get(id)
		if r == nil || at == nil || at.Spec.Kind != shard.KindPartition {
			continue
		}
		t := v.Topics.Get(at.Spec.Name)
		if configured(r, configVersion(v, t)) {
			continue
		}
		if status := r.Status(); !status.Leading || status.Err != nil {
			continue
		}
		if entries[t] == nil {
			entry, err := shard.Marshal(PartitionConfig(v, t))
			if err != nil {
				return err
			}
			entries[t] = entry
		}
		pending.Add(1)
		r.Propose(ctx, partition.Configure.Code(), entries[t], nil, done)
	}
	n.driver.Dispatch()
	if n.Clustered() {
		// Waiting for one partition's majority would hold up every other. Whoever needs
		// the answer calls AwaitConfigured, and the next look at every shard repeats what failed.
		return nil
	}
	pending.Wait()
	return failure
}

// AwaitConfigured returns once every partition of the topics has the View's settings,
// wherever it is led.
func (n *Node) AwaitConfigured(ctx context.Context, v *meta.View, topics ...*meta.Topic) error {
	type stale struct {
		id   shard.ID
		want *partition.Config
	}
	var all []stale
	for _, t := range topics {
		want := PartitionConfig(v, t)
		for _, id := range t.Partitions {
			if r := n.driver.Replica(id); r == nil || !configured(r, want.Version) {
				all = append(all, stale{id, want})
			}
		}
	}
	return fanout.Each(ctx, all, func(ctx context.Context, _ int, s stale) error {
		_, err := partition.Configure.Call(ctx, n.router, s.id, s.want)
		if errors.Is(err, fault.UnknownShard) {
			return nil
		}
		return err
	})
}
