package node

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/shard"
)

// reconcileEvery is how soon a failed pass is repeated, and in a cluster how soon a
// partition's new leader gets settings that its last one missed.
const reconcileEvery = 500 * time.Millisecond

// followMetadata reconciles after each change, until the node closes.
func (n *Node) followMetadata() {
	report := n.reporter("matching the node to the metadata")
	for {
		v := n.View()
		err := n.reconcile(n.life)
		report(err)
		var again <-chan time.Time
		if err != nil || n.Clustered() {
			again = time.After(reconcileEvery)
		}
		select {
		case <-v.Superseded():
		case <-again:
		case <-n.life.Done():
			return
		}
	}
}

// reconcile makes this node's shards, and the settings of the partitions that it leads,
// match the newest View. It may be cut short and repeated at any point.
func (n *Node) reconcile(ctx context.Context) error {
	upgradeErr := n.upgradeMetadata(ctx)
	n.reconciling.Lock()
	defer n.reconciling.Unlock()
	v := n.View()
	if !v.Ready() {
		return nil
	}
	if err := n.host(ctx, v); err != nil {
		return err
	}
	return cmp.Or(n.configureLed(ctx, v), upgradeErr)
}

func (n *Node) host(ctx context.Context, v *meta.View) error {
	// Removal comes first, since a topic made again takes the old one's directories.
	var removed []shard.ID
	for _, r := range n.driver.Replicas() {
		if id := r.Spec().ID; v.Removed(id) {
			removed = append(removed, id)
		}
	}
	if len(removed) > 0 {
		if err := n.driver.Remove(ctx, removed...); err != nil {
			return err
		}
	}
	if n.Clustered() {
		return n.cfg.Cluster.Host(ctx, v)
	}
	var missing []shard.Spec
	for id, p := range v.Shards.All() {
		if n.driver.Replica(id) == nil {
			missing = append(missing, p.Spec)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	slices.SortFunc(missing, func(a, n shard.Spec) int { return int(a.ID) - int(n.ID) })
	return n.driver.Start(ctx, missing...)
}

// PartitionConfig is what each of a topic's partitions should have.
func PartitionConfig(v *meta.View, t *meta.Topic) *partition.Config {
	return &partition.Config{
		Version: max(t.Version, v.KeysVersion), Settings: t.Settings, Partitions: int32(len(t.Partitions)), Keys: v.Keys, Homes: t.Homes,
	}
}

// configured reports whether a replica has a configuration at least as new as want.
func configured(r shard.Replica, want *partition.Config) bool {
	p, _ := r.Machine().(*partition.Partition)
	if p == nil {
		return false
	}
	have := p.Config()
	return have != nil && have.Version >= want.Version
}

// configureLed proposes to every stale partition that this node leads, all in one commit.
func (n *Node) configureLed(ctx context.Context, v *meta.View) error {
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
	for _, t := range v.SortedTopics() {
		want := PartitionConfig(v, t)
		encoded := sync.OnceValues(func() ([]byte, error) { return shard.Marshal(want) })
		for _, id := range t.Partitions {
			r := n.driver.Replica(id)
			if r == nil || configured(r, want) {
				continue
			}
			if status := r.Status(); !status.Leading || status.Err != nil {
				continue
			}
			entry, err := encoded()
			if err != nil {
				return err
			}
			pending.Add(1)
			r.Propose(ctx, partition.Configure.Code(), entry, nil, done)
		}
	}
	n.driver.Dispatch()
	if n.Clustered() {
		// Waiting for one partition's majority would hold up every other. Whoever needs
		// the answer calls AwaitConfigured, and the next pass repeats what failed.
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
			if r := n.driver.Replica(id); r == nil || !configured(r, want) {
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
