package node

import (
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/meta"
)

// groupMetadata is a View as group shards read it.
type groupMetadata struct {
	view     *meta.View
	settings *settings.Broker
}

func (n *Node) groupMetadata() group.Metadata {
	return groupMetadata{n.View(), n.cfg.Settings}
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
	s := g.settings.GroupDefaults
	_, _ = s.Apply(g.view.GroupSettings[name]) // The metadata has checked them.
	if s.HeartbeatIntervalMs >= s.SessionTimeoutMs {
		// One is the group's own, and was checked against another node's defaults.
		s.HeartbeatIntervalMs = max(1, s.SessionTimeoutMs/3)
	}
	return timing(s.SessionTimeoutMs, s.HeartbeatIntervalMs, s.AssignmentIntervalMs)
}

func (g groupMetadata) ShareTiming(name string) group.Timing {
	s := g.settings.Queue(g.view.GroupSettings[name], false)
	return timing(s.SessionTimeoutMs, s.HeartbeatIntervalMs, s.AssignmentIntervalMs)
}

func timing(sessionMs, heartbeatMs, assignmentMs int) group.Timing {
	return group.Timing{
		Session: settings.Millis(int64(sessionMs)), Heartbeat: settings.Millis(int64(heartbeatMs)),
		AssignmentInterval: settings.Millis(int64(assignmentMs)),
	}
}
