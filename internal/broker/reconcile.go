package broker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/shard"
)

// reconcileEvery is how soon a failed pass is repeated, and in a cluster how soon a
// partition's new leader gets settings that its last one missed.
const reconcileEvery = 500 * time.Millisecond

// followMetadata reconciles after each change, until the broker closes.
func (b *Broker) followMetadata() {
	report := b.reporter("matching the node to the metadata")
	for {
		v := b.View()
		err := b.reconcile(b.life)
		report(err)
		var again <-chan time.Time
		if err != nil || b.Clustered() {
			again = time.After(reconcileEvery)
		}
		select {
		case <-v.Superseded():
		case <-again:
		case <-b.life.Done():
			return
		}
	}
}

// reconcile makes this node's shards, and the settings of the partitions that it leads,
// match the newest View. It may be cut short and repeated at any point.
func (b *Broker) reconcile(ctx context.Context) error {
	upgradeErr := b.upgradeMetadata(ctx)
	b.reconciling.Lock()
	defer b.reconciling.Unlock()
	v := b.View()
	if !v.Ready() {
		return nil
	}
	if err := b.host(ctx, v); err != nil {
		return err
	}
	return cmp.Or(b.configureLed(ctx, v), upgradeErr)
}

func (b *Broker) host(ctx context.Context, v *meta.View) error {
	// Removal comes first, since a topic made again takes the old one's directories.
	var removed []shard.ID
	for _, r := range b.driver.Replicas() {
		if id := r.Spec().ID; v.Removed(id) {
			removed = append(removed, id)
		}
	}
	if len(removed) > 0 {
		if err := b.driver.Remove(ctx, removed...); err != nil {
			return err
		}
	}
	if b.Clustered() {
		return b.cfg.Cluster.Host(ctx, v)
	}
	var missing []shard.Spec
	for id, p := range v.Shards {
		if b.driver.Replica(id) == nil {
			missing = append(missing, p.Spec)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	slices.SortFunc(missing, func(a, b shard.Spec) int { return int(a.ID) - int(b.ID) })
	return b.driver.Start(ctx, missing...)
}

// partitionConfig is what each of a topic's partitions should have.
func partitionConfig(v *meta.View, t *meta.Topic) *partition.Config {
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
func (b *Broker) configureLed(ctx context.Context, v *meta.View) error {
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
		want := partitionConfig(v, t)
		encoded := sync.OnceValues(func() ([]byte, error) { return shard.Marshal(want) })
		for _, id := range t.Partitions {
			r := b.driver.Replica(id)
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
	b.driver.Dispatch()
	if b.Clustered() {
		// Waiting for one partition's majority would hold up every other. Whoever needs
		// the answer calls awaitConfigured, and the next pass repeats what failed.
		return nil
	}
	pending.Wait()
	return failure
}

// awaitConfigured returns once every partition of the topics has the View's settings,
// wherever it is led.
func (b *Broker) awaitConfigured(ctx context.Context, v *meta.View, topics ...*meta.Topic) error {
	type stale struct {
		id   shard.ID
		want *partition.Config
	}
	var all []stale
	for _, t := range topics {
		want := partitionConfig(v, t)
		for _, id := range t.Partitions {
			if r := b.driver.Replica(id); r == nil || !configured(r, want) {
				all = append(all, stale{id, want})
			}
		}
	}
	return forEach(ctx, all, func(ctx context.Context, _ int, s stale) error {
		_, err := partition.Configure.Call(ctx, b.router, s.id, s.want)
		if errors.Is(err, fault.UnknownShard) {
			return nil
		}
		return err
	})
}
