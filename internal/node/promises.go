package node

import (
	"fmt"
	"maps"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/shard"
)

// CheckPromises refuses a change of a topic's settings, all those not built in, that promises
// more safety than the topic would have. A value that old has too is let be.
func (n *Node) CheckPromises(old, next settings.Values, replicas int) error {
	if n.cfg.SyncNever {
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

// CheckTopicPromises is CheckPromises for topics as the View next has them.
func (n *Node) CheckTopicPromises(old, next *meta.View, topics ...*meta.Topic) error {
	for _, t := range topics {
		was, replicas := old.Given(old.Topics.Get(t.Name).Overrides), meta.AutoReplicas
		if p := next.Shards.Get(t.Partitions[0]); p.Factor != meta.AutoReplicas {
			replicas = len(p.Goal())
		}
		if err := n.CheckPromises(was, next.Given(t.Overrides), replicas); err != nil {
			return fmt.Errorf("topic %q: %w", t.Name, err)
		}
	}
	return nil
}

// CheckDefaultPromises is CheckPromises for a change of the defaults.
func (n *Node) CheckDefaultPromises(old, next *meta.View) error {
	if err := n.CheckPromises(old.Given(nil), next.Given(nil), n.cfg.Settings.DefaultReplicationFactor); err != nil {
		return err
	}
	return n.CheckTopicPromises(old, next, next.SortedTopics()...)
}

// CheckMovePromises refuses a new number of replicas whose majority is below min.insync.replicas.
func CheckMovePromises(v *meta.View, moves []meta.Move) error {
	for _, m := range moves {
		p := v.Shards.Get(m.Shard)
		if p == nil || p.Spec.Kind != shard.KindPartition || len(m.To) == 0 || len(m.To) == len(p.Goal()) {
			continue
		}
		if t := v.Topics.Get(p.Spec.Name); t != nil {
			if err := settings.CheckMinInSync(v.Given(t.Overrides)[settings.MinInSync], len(m.To)); err != nil {
				return fmt.Errorf("topic %q: %w", t.Name, err)
			}
		}
	}
	return nil
}
