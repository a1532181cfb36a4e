package settings

import (
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// Group is the settings of a group that uses Kafka's consumer protocol.
type Group struct {
	SessionTimeoutMs     int
	HeartbeatIntervalMs  int
	AssignmentIntervalMs int
}

// groupPrefix turns the name of a group's setting into that of the node setting that gives its default.
const groupPrefix = "group."

var groupTable = table[Group]{
	integer("consumer.session.timeout.ms", 45_000, 1, "A member of the consumer protocol that is silent this long loses its partitions.",
		func(g *Group) *int { return &g.SessionTimeoutMs }),
	integer("consumer.heartbeat.interval.ms", 5000, 1, "How often such a member sends a heartbeat, and so how soon it hears of a change.",
		func(g *Group) *int { return &g.HeartbeatIntervalMs }),
	number("consumer.assignment.interval.ms", 1000, 0, 15_000, "The least time between two assignments of such a group's partitions.",
		func(g *Group) *int { return &g.AssignmentIntervalMs }),
	inert[Group]("consumer.assignor.offload.enable", TypeBool, "true", "An assignment is worked out within the heartbeat that needs it."),
}

// groupDefaults returns the node settings that give groups their defaults.
func groupDefaults() (defaults table[Broker]) {
	for _, d := range groupTable {
		d.Name = groupPrefix + d.Name
		defaults = append(defaults, def[Broker]{d.Info, func(b *Broker, text string) (string, error) { return d.set(&b.GroupDefaults, text) }})
	}
	return defaults
}

// GroupInfos describes every setting of a group, in order of name.
func GroupInfos() []Info {
	infos := groupTable.infos()
	for i := range infos {
		infos[i].BrokerName = groupPrefix + infos[i].Name
	}
	return infos
}

// GroupInfo describes one setting of a group, or refuses its name.
func GroupInfo(name string) (Info, error) {
	if d, ok := groupTable.find(name); ok {
		return d.Info, nil
	}
	return Info{}, unknown("group", name, groupTable.names())
}

// Apply changes g by a group's own settings, and returns them in canonical text.
func (g *Group) Apply(values Values) (canonical Values, err error) {
	canonical = Values{}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		d, ok := groupTable.find(name)
		if !ok {
			return nil, unknown("group", name, groupTable.names())
		}
		if canonical[name], err = d.apply(g, name, values[name]); err != nil {
			return nil, err
		}
	}
	return canonical, nil
}

// CheckGroup refuses a group's own settings if, with the node's defaults, they are outside the node's bounds.
func (b *Broker) CheckGroup(values Values) error {
	g := b.GroupDefaults
	if _, err := g.Apply(values); err != nil {
		return err
	}
	for _, s := range []struct {
		name               string
		value, least, most int
	}{
		{"session.timeout.ms", g.SessionTimeoutMs, b.GroupLeast.SessionTimeoutMs, b.GroupMost.SessionTimeoutMs},
		{"heartbeat.interval.ms", g.HeartbeatIntervalMs, b.GroupLeast.HeartbeatIntervalMs, b.GroupMost.HeartbeatIntervalMs},
	} {
		if s.value < s.least || s.value > s.most {
			return fault.New(fault.InvalidSetting, "consumer.%[1]s is %[2]d, outside group.consumer.min.%[1]s (%[3]d) to group.consumer.max.%[1]s (%[4]d)",
				s.name, s.value, s.least, s.most)
		}
	}
	if g.HeartbeatIntervalMs >= g.SessionTimeoutMs {
		return fault.New(fault.InvalidSetting, "consumer.heartbeat.interval.ms (%d) must be less than consumer.session.timeout.ms (%d)",
			g.HeartbeatIntervalMs, g.SessionTimeoutMs)
	}
	return nil
}
