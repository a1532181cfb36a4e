package settings

import (
	"errors"
	"math"
	"regexp"
	"strings"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// Share is the settings of a queue, which Kafka calls a share group.
type Share struct {
	SessionTimeoutMs     int
	HeartbeatIntervalMs  int
	AssignmentIntervalMs int

	AttemptsMax   int // share.delivery.count.limit
	LeaseMs       int // share.record.lock.duration.ms
	LeasesMax     int // share.partition.max.record.locks
	Renew         bool
	Reset         Reset
	ReadCommitted bool

	BackoffMs    int64
	BackoffMaxMs int64
	OrderByKey   bool

	DeadLetterTopic string // empty: none
	DeadLetterCopy  bool   // the copy has the record's key and value
}

// Reset is where a new queue starts: at the earliest record, Ago before now, or else at the end.
type Reset struct {
	Earliest   bool
	ByDuration bool
	Ago        time.Duration
}

// The names of settings that other packages refer to.
const (
	DeadLetterTopic  = "errors.deadletterqueue.topic.name"
	DeadLetterEnable = "errors.deadletterqueue.group.enable"
	DeadLetterSetter = "errors.deadletterqueue.set.by"
	DeadLetterPrefix = "errors.deadletterqueue.topic.name.prefix"
)

const (
	// AttemptsMax is the most attempts that Kafka's protocol can count.
	AttemptsMax = math.MaxInt16
	// DelayMaxMs bounds the wait before a retry.
	DelayMaxMs int64 = 365 * day

	renewEnable = "share.renew.acknowledge.enable"

	leaseMaxMs = 7 * day
	leasesMax  = 100_000
)

// nativeDefaults replace Kafka's defaults in a queue that was not made by a Kafka client.
var nativeDefaults = Values{"share.auto.offset.reset": "earliest", "share.isolation.level": "read_committed", "share.retry.backoff.ms": "1000"}

// NativeDefault returns a setting's default in a queue that was not made by a Kafka client, if that differs.
func NativeDefault(name string) (string, bool) {
	value, ok := nativeDefaults[name]
	return value, ok
}

// OfQueues reports whether a group's setting is one of a queue.
func OfQueues(name string) bool {
	return strings.HasPrefix(name, "share.") || strings.HasPrefix(name, "errors.deadletterqueue.")
}

// Renews reports whether a queue with these settings of its own lets workers extend leases.
func Renews(own Values) bool { return own[renewEnable] != "false" }

// ownOfQueues are the settings of a queue that Kafka lacks.
var ownOfQueues = []string{"share.retry.backoff.ms", "share.retry.backoff.max.ms", "share.ordering", DeadLetterSetter}

// shareTable has the settings of a queue whose defaults are node settings.
var shareTable = table[Group]{
	integer("share.session.timeout.ms", 45_000, 1, "A Kafka member of a queue that is silent this long is removed.",
		func(g *Group) *int { return &g.Share.SessionTimeoutMs }),
	integer("share.heartbeat.interval.ms", 5000, 1, "How often such a member sends a heartbeat.",
		func(g *Group) *int { return &g.Share.HeartbeatIntervalMs }),
	number("share.assignment.interval.ms", 1000, 0, 15_000, "The least time between two assignments of a queue's partitions to Kafka members.",
		func(g *Group) *int { return &g.Share.AssignmentIntervalMs }),
	inert[Group]("share.assignor.offload.enable", TypeBool, "true", "An assignment is worked out within the heartbeat that needs it."),
	number("share.delivery.count.limit", 5, 2, AttemptsMax, "How many attempts a job gets before it is dead.",
		func(g *Group) *int { return &g.Share.AttemptsMax }),
	number("share.record.lock.duration.ms", 30_000, 1000, leaseMaxMs, "How long a job's lease lasts, unless the worker asks for another length.",
		func(g *Group) *int { return &g.Share.LeaseMs }),
	number("share.partition.max.record.locks", 2000, 100, leasesMax, "The most jobs of one partition that are in flight at once.",
		func(g *Group) *int { return &g.Share.LeasesMax }),
}

// queueTable has the settings of a queue that only the queue itself can set.
var queueTable = table[Group]{
	{Info{Name: "share.auto.offset.reset", Type: TypeString, Default: "latest",
		Doc: "Where a queue starts in a topic that is new to it: `earliest`, `latest`, or `by_duration:` and an ISO 8601 duration such as `PT1H`."}, setReset},
	choice("share.isolation.level", []string{"read_uncommitted", "read_committed"}, "`read_committed` gives out a transaction's records only once it has committed.",
		func(g *Group, word string) { g.Share.ReadCommitted = word == "read_committed" }),
	boolean(renewEnable, true, "Whether a worker may extend a lease.",
		func(g *Group) *bool { return &g.Share.Renew }),
	number("share.retry.backoff.ms", 0, 0, DelayMaxMs, "The wait before a released or timed-out job is given out again. It doubles with each attempt.",
		func(g *Group) *int64 { return &g.Share.BackoffMs }),
	number("share.retry.backoff.max.ms", 3600_000, 0, DelayMaxMs, "Where that doubling stops.",
		func(g *Group) *int64 { return &g.Share.BackoffMaxMs }),
	choice("share.ordering", []string{"none", "key"}, "`key` gives out a record only once each earlier record of its key is accepted or dead.",
		func(g *Group, word string) { g.Share.OrderByKey = word == "key" }),
	{Info{Name: DeadLetterTopic, Type: TypeString, Doc: "The topic that gets a dead letter for each job that dies. Empty is none."}, setDeadLetterTopic},
	boolean("errors.deadletterqueue.copy.record.enable", false, "Whether a dead letter has the record's key and value, besides the headers that say where it is.",
		func(g *Group) *bool { return &g.Share.DeadLetterCopy }),
	verbatim(DeadLetterSetter, "", "The user and host with whose rights dead letters are copied. The server sets it to whoever changes the two other `errors.deadletterqueue` settings. Empty is an administrator.",
		func(*Group) *string { return new(string) }),
}

// shareBoundsTable has the node settings that bound what queues may do.
var shareBoundsTable = table[Broker]{
	integer("group.share.max.size", 200, 1, "The most Kafka members of a queue.",
		func(b *Broker) *int { return &b.ShareMaxSize }),
	integer("group.share.max.share.sessions", 2000, 1, "The most share sessions on a node.",
		func(b *Broker) *int { return &b.ShareSessionsMax }),
	integer("group.share.min.session.timeout.ms", 45_000, 1, "The least `share.session.timeout.ms` of a queue.",
		func(b *Broker) *int { return &b.GroupLeast.Share.SessionTimeoutMs }),
	integer("group.share.max.session.timeout.ms", 60_000, 1, "The most `share.session.timeout.ms` of a queue.",
		func(b *Broker) *int { return &b.GroupMost.Share.SessionTimeoutMs }),
	integer("group.share.min.heartbeat.interval.ms", 5000, 1, "The least `share.heartbeat.interval.ms` of a queue.",
		func(b *Broker) *int { return &b.GroupLeast.Share.HeartbeatIntervalMs }),
	integer("group.share.max.heartbeat.interval.ms", 15_000, 1, "The most `share.heartbeat.interval.ms` of a queue.",
		func(b *Broker) *int { return &b.GroupMost.Share.HeartbeatIntervalMs }),
	number("group.share.min.delivery.count.limit", 2, 2, AttemptsMax, "The least `share.delivery.count.limit` of a queue.",
		func(b *Broker) *int { return &b.GroupLeast.Share.AttemptsMax }),
	number("group.share.max.delivery.count.limit", AttemptsMax, 2, AttemptsMax, "The most `share.delivery.count.limit` of a queue. Kafka's is 10.",
		func(b *Broker) *int { return &b.GroupMost.Share.AttemptsMax }),
	number("group.share.min.record.lock.duration.ms", 1000, 1000, leaseMaxMs, "The least `share.record.lock.duration.ms` of a queue. Kafka's is 15 s.",
		func(b *Broker) *int { return &b.GroupLeast.Share.LeaseMs }),
	number("group.share.max.record.lock.duration.ms", day/2, 1000, leaseMaxMs, "The longest lease that a queue or a worker may ask for. Kafka's is 60 s.",
		func(b *Broker) *int { return &b.GroupMost.Share.LeaseMs }),
	number("group.share.min.partition.max.record.locks", 100, 100, leasesMax, "The least `share.partition.max.record.locks` of a queue.",
		func(b *Broker) *int { return &b.GroupLeast.Share.LeasesMax }),
	number("group.share.max.partition.max.record.locks", leasesMax, 100, leasesMax, "The most `share.partition.max.record.locks` of a queue. Kafka's is 4,000.",
		func(b *Broker) *int { return &b.GroupMost.Share.LeasesMax }),
	verbatim(DeadLetterPrefix, "dlq.", "What the name of a dead-letter topic must start with. Empty allows any name.",
		func(b *Broker) *string { return &b.DeadLetterPrefix }),
	boolean("errors.deadletterqueue.auto.create.topics.enable", false, "Whether a dead-letter topic that does not exist is created.",
		func(b *Broker) *bool { return &b.DeadLetterAutoCreate }),
	inert[Broker]("share.coordinator.state.topic.replication.factor", TypeInt, "3", "A queue's state is kept with its partitions."),
	inert[Broker]("share.coordinator.state.topic.min.isr", TypeInt, "2", "A queue's state is kept with its partitions."),
	inert[Broker]("share.coordinator.state.topic.num.partitions", TypeInt, "50", "A queue's state is kept with its partitions."),
}

// isoDuration is an ISO 8601 duration in days and smaller units, as Kafka takes it.
var isoDuration = regexp.MustCompile(`^p(?:(\d+)d)?(?:t((?:\d+h)?(?:\d+m)?(?:\d+(?:\.\d{1,9})?s)?))?$`)

func setReset(g *Group, text string) (string, error) {
	if text == "earliest" || text == "latest" {
		g.Share.Reset = Reset{Earliest: text == "earliest"}
		return text, nil
	}
	iso, ok := strings.CutPrefix(text, "by_duration:")
	iso = strings.ToLower(iso)
	parts := isoDuration.FindStringSubmatch(iso)
	if !ok || parts == nil || iso == "p" || strings.HasSuffix(iso, "t") {
		return "", errors.New("it must be earliest, latest, or by_duration: and an ISO 8601 duration such as P1DT12H")
	}
	days, daysErr := time.ParseDuration("0" + parts[1] + "h")
	rest, restErr := time.ParseDuration("0s" + parts[2])
	if daysErr != nil || restErr != nil || days > (math.MaxInt64-rest)/24 {
		return "", errors.New("the duration must be under 292 years")
	}
	g.Share.Reset = Reset{ByDuration: true, Ago: 24*days + rest}
	return text, nil
}

func setDeadLetterTopic(g *Group, text string) (string, error) {
	if strings.HasPrefix(text, "__") {
		return "", errors.New("the name of a dead-letter topic must not start with __")
	}
	g.Share.DeadLetterTopic = text
	return text, nil
}

// Queue returns the settings of a queue that has own as its own. native says that no Kafka client made it.
func (b *Broker) Queue(own Values, native bool) Share {
	g := b.GroupDefaults
	if native {
		_, _ = g.Apply(nativeDefaults) // A test parses them.
	}
	_, _ = g.Apply(own) // The metadata has checked them.
	s := g.Share
	if s.HeartbeatIntervalMs >= s.SessionTimeoutMs {
		// One is the queue's own, and was checked against another node's defaults.
		s.HeartbeatIntervalMs = max(1, s.SessionTimeoutMs/3)
	}
	s.BackoffMaxMs = max(s.BackoffMaxMs, s.BackoffMs)
	return s
}

// CheckDeadLetterName refuses a name that this node does not allow a dead-letter topic.
func (b *Broker) CheckDeadLetterName(topic string) error {
	if !strings.HasPrefix(topic, b.DeadLetterPrefix) {
		return fault.New(fault.InvalidSetting, "%.250q cannot be a dead-letter topic: its name must start with %q (%s)", topic, b.DeadLetterPrefix, DeadLetterPrefix)
	}
	return nil
}
