package broker

import (
	"fmt"
	"maps"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/shard"
)

// checkPromises refuses a change of a topic's settings, all those not built in, that promises
// more safety than the topic would have. A value that old has too is let be.
func (b *Broker) checkPromises(old, next settings.Values, replicas int) error {
	if b.cfg.SyncNever {
		if err := settings.CheckUnsynced(next); err != nil {
			return err
		}
	}
	changed := maps.Clone(next)
	maps.DeleteFunc(changed, func(name, value string) bool { return old[name] == value })
	if err := settings.CheckPromises(changed); err != nil {
		return err
	}
	return settings.CheckMinInSync(changed[settings.MinInSync], replicas)
}

// checkTopicPromises is checkPromises for topics as the View next has them.
func (b *Broker) checkTopicPromises(old, next *meta.View, topics ...*meta.Topic) error {
	for _, t := range topics {
		was, replicas := old.Given(old.Topics[t.Name].Overrides), meta.AutoReplicas
		if p := next.Shards[t.Partitions[0]]; p.Factor != meta.AutoReplicas {
			replicas = len(p.Goal())
		}
		if err := b.checkPromises(was, next.Given(t.Overrides), replicas); err != nil {
			return fmt.Errorf("topic %q: %w", t.Name, err)
		}
	}
	return nil
}

// checkDefaultPromises is checkPromises for a change of the defaults.
func (b *Broker) checkDefaultPromises(old, next *meta.View) error {
	if err := b.checkPromises(old.Given(nil), next.Given(nil), b.cfg.Settings.DefaultReplicationFactor); err != nil {
		return err
	}
	return b.checkTopicPromises(old, next, next.SortedTopics()...)
}

// checkMovePromises refuses a new number of replicas whose majority is below min.insync.replicas.
func checkMovePromises(v *meta.View, moves []meta.Move) error {
	for _, m := range moves {
		p := v.Shards[m.Shard]
		if p == nil || p.Spec.Kind != shard.KindPartition || len(m.To) == 0 || len(m.To) == len(p.Goal()) {
			continue
		}
		if t := v.Topics[p.Spec.Name]; t != nil {
			if err := settings.CheckMinInSync(v.Given(t.Overrides)[settings.MinInSync], len(m.To)); err != nil {
				return fmt.Errorf("topic %q: %w", t.Name, err)
			}
		}
	}
	return nil
}
