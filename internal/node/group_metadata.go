package node

import (
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/meta"
)

// groupMetadata is a View as group shards read it.
type groupMetadata struct {
	view     *meta.View
	defaults *settings.Group
}

func (n *Node) groupMetadata() group.Metadata {
	return groupMetadata{n.View(), &n.cfg.Settings.GroupDefaults}
}

func (g groupMetadata) Index() uint64 { return g.view.Index }

func (g groupMetadata) Topic(name string) group.Topic {
	if t := g.view.Topics.Get(name); t != nil {
		return group.Topic{ID: group.TopicID(t.ID), Partitions: int32(len(t.Partitions))}
	}
	return group.Topic{}
}

func (g groupMetadata) TopicName(id group.TopicID) string {
	if t, err := g.view.TopicByID(meta.UUID(id)); err == nil {
		return t.Name
	}
	return ""
}

func (g groupMetadata) Timing(name string) group.Timing {
	s := *g.defaults
	_, _ = s.Apply(g.view.GroupSettings[name]) // The metadata has checked them.
	if s.HeartbeatIntervalMs >= s.SessionTimeoutMs {
		// One is the group's own, and was checked against another node's defaults.
		s.HeartbeatIntervalMs = max(1, s.SessionTimeoutMs/3)
	}
	return group.Timing{
		Session: settings.Millis(int64(s.SessionTimeoutMs)), Heartbeat: settings.Millis(int64(s.HeartbeatIntervalMs)),
		AssignmentInterval: settings.Millis(int64(s.AssignmentIntervalMs)),
	}
}
