package settings

import (
	"cmp"
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// Group is the settings of a group that uses Kafka's consumer protocol, and those of a queue.
type Group struct {
	SessionTimeoutMs     int
	HeartbeatIntervalMs  int
	AssignmentIntervalMs int

	Share Share
}

// groupPrefix turns the name of a group's setting into that of the node setting that gives its default.
const groupPrefix = "group."

// inheritedTable has the settings of a group whose defaults are node settings.
var inheritedTable = slices.Concat(consumerTable, shareTable)

var groupTable = slices.Concat(inheritedTable, queueTable)

var consumerTable = table[Group]{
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
	for _, d := range inheritedTable {
		d.Name = groupPrefix + d.Name
		defaults = append(defaults, def[Broker]{d.Info, func(b *Broker, text string) (string, error) { return d.set(&b.GroupDefaults, text) }})
	}
	return defaults
}

// GroupInfos describes every setting of a group, in order of name.
func GroupInfos() []Info {
	infos := groupTable.infos()
	for i := range infos {
		if _, ok := inheritedTable.find(infos[i].Name); ok {
			infos[i].BrokerName = groupPrefix + infos[i].Name
		}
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
	least, most := &b.GroupLeast, &b.GroupMost
	for _, s := range []struct {
		kind, name         string
		value, least, most int
	}{
		{"consumer", "session.timeout.ms", g.SessionTimeoutMs, least.SessionTimeoutMs, most.SessionTimeoutMs},
		{"consumer", "heartbeat.interval.ms", g.HeartbeatIntervalMs, least.HeartbeatIntervalMs, most.HeartbeatIntervalMs},
		{"share", "session.timeout.ms", g.Share.SessionTimeoutMs, least.Share.SessionTimeoutMs, most.Share.SessionTimeoutMs},
		{"share", "heartbeat.interval.ms", g.Share.HeartbeatIntervalMs, least.Share.HeartbeatIntervalMs, most.Share.HeartbeatIntervalMs},
		{"share", "delivery.count.limit", g.Share.AttemptsMax, least.Share.AttemptsMax, most.Share.AttemptsMax},
		{"share", "record.lock.duration.ms", g.Share.LeaseMs, least.Share.LeaseMs, most.Share.LeaseMs},
		{"share", "partition.max.record.locks", g.Share.LeasesMax, least.Share.LeasesMax, most.Share.LeasesMax},
	} {
		if s.value < s.least || s.value > s.most {
			return fault.New(fault.InvalidSetting, "%[1]s.%[2]s is %[3]d, outside group.%[1]s.min.%[2]s (%[4]d) to group.%[1]s.max.%[2]s (%[5]d)",
				s.kind, s.name, s.value, s.least, s.most)
		}
	}
	return cmp.Or(checkHeartbeat("consumer", g.HeartbeatIntervalMs, g.SessionTimeoutMs), checkHeartbeat("share", g.Share.HeartbeatIntervalMs, g.Share.SessionTimeoutMs))
}

func checkHeartbeat(kind string, intervalMs, sessionMs int) error {
	if intervalMs >= sessionMs {
		return fault.New(fault.InvalidSetting, "%[1]s.heartbeat.interval.ms (%[2]d) must be less than %[1]s.session.timeout.ms (%[3]d)", kind, intervalMs, sessionMs)
	}
	return nil
}
