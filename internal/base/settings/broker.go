package settings

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
)

// Broker is a node's settings, as it was started. Read the shared ones through Under, and the live ones through With.
type Broker struct {
	// Given is what was set, by name, in canonical text.
	Given Values
	// TopicDefaults is the part of Given that sets topics' defaults, under the topic settings' names.
	TopicDefaults Values

	Rack                     string
	NumPartitions            int32
	DefaultReplicationFactor int // -1: three, or one on each node where there are fewer
	AutoCreateTopics         bool
	DeleteTopicEnable        bool
	PartitionsMax            int
	RetentionCheckIntervalMs int64
	ProducerIDExpirationMs   int64

	CleanerBackoffMs      int64
	CleanerBufferBytes    int64
	CleanerBytesPerSecond int64

	VerifyIntervalMs     int64
	VerifyBytesPerSecond int64

	GroupInitialRebalanceDelayMs int64
	GroupMinSessionTimeoutMs     int64
	GroupMaxSessionTimeoutMs     int64
	GroupMaxSize                 int
	OffsetsRetentionMinutes      int64
	OffsetMetadataMaxBytes       int

	// GroupDefaults are those of the consumer protocol and of queues. A group's own settings must lie from GroupLeast to GroupMost.
	GroupDefaults, GroupLeast, GroupMost Group
	GroupConsumerMaxSize                 int

	ShareMaxSize         int
	ShareSessionsMax     int
	DeadLetterPrefix     string
	DeadLetterAutoCreate bool

	TransactionMaxTimeoutMs     int64
	TransactionalIDExpirationMs int64

	Listeners            []string
	AdvertisedListeners  []string
	ListenerProtocols    []string
	MaxConnections       int
	MaxConnectionsPerIP  int
	ConnectionsMaxIdleMs int64
	RequestBytesMax      int
	QueuedRequestBytes   int64
	FetchMaxBytes        int

	JournalBytesMax    int64
	SegmentBufferBytes int64
	OpenFilesMax       int
	IDLocksMax         int
	IDMemoryBytes      int64
	DiskReserveBytes   int64

	Logins Logins
}

const ownThreads = "The Go runtime schedules the work."

var brokerTable = slices.Concat(groupDefaults(), shareBoundsTable, loginsTable, table[Broker]{
	verbatim("broker.rack", "", "This node's failure domain, which `--rack` also sets.", func(b *Broker) *string { return &b.Rack }),
	number("num.partitions", 1, 1, math.MaxInt32, "The partitions of a topic that is created without a number.",
		func(b *Broker) *int32 { return &b.NumPartitions }),
	integer("default.replication.factor", -1, -1, "The replicas of a topic that is created without a number. -1 is three, or one on each node where there are fewer.",
		func(b *Broker) *int { return &b.DefaultReplicationFactor }),
	boolean("auto.create.topics.enable", true, "Whether writing to a topic that does not exist creates it.",
		func(b *Broker) *bool { return &b.AutoCreateTopics }),
	boolean("delete.topic.enable", true, "Whether topics may be deleted.",
		func(b *Broker) *bool { return &b.DeleteTopicEnable }),
	integer("partitions.max", 100_000, 1, "The most partitions that all topics together may have.",
		func(b *Broker) *int { return &b.PartitionsMax }),
	long("log.retention.check.interval.ms", 1000, 1, "How often retention runs.",
		func(b *Broker) *int64 { return &b.RetentionCheckIntervalMs }),
	long("producer.id.expiration.ms", day, 1, "How long a partition remembers a producer that has stopped writing.",
		func(b *Broker) *int64 { return &b.ProducerIDExpirationMs }),

	long("log.cleaner.backoff.ms", 1000, 1, "How often the cleaner looks for work.",
		func(b *Broker) *int64 { return &b.CleanerBackoffMs }),
	long("log.cleaner.dedupe.buffer.size", 64<<20, 64, "The most memory that compaction's key maps use together.",
		func(b *Broker) *int64 { return &b.CleanerBufferBytes }),
	long("log.cleaner.io.max.bytes.per.second", 512<<20, 1, "The most that compaction reads and writes in a second.",
		func(b *Broker) *int64 { return &b.CleanerBytesPerSecond }),
	long("verify.interval.ms", day, 0, "The pause between rounds of the background check of segments. 0 turns it off.",
		func(b *Broker) *int64 { return &b.VerifyIntervalMs }),
	long("verify.io.max.bytes.per.second", 16<<20, 1, "The most that the background check reads in a second.",
		func(b *Broker) *int64 { return &b.VerifyBytesPerSecond }),

	long("group.initial.rebalance.delay.ms", 0, 0, "How long a new group waits for more members.",
		func(b *Broker) *int64 { return &b.GroupInitialRebalanceDelayMs }),
	long("group.min.session.timeout.ms", 6000, 0, "The shortest session timeout that a member may ask for.",
		func(b *Broker) *int64 { return &b.GroupMinSessionTimeoutMs }),
	long("group.max.session.timeout.ms", 1800_000, 1, "The longest session timeout that a member may ask for.",
		func(b *Broker) *int64 { return &b.GroupMaxSessionTimeoutMs }),
	integer("group.max.size", 10_000, 1, "The most members of a classic group.",
		func(b *Broker) *int { return &b.GroupMaxSize }),
	integer("group.consumer.max.size", 10_000, 1, "The most members of a group that uses the consumer protocol.",
		func(b *Broker) *int { return &b.GroupConsumerMaxSize }),
	integer("group.consumer.min.session.timeout.ms", 45_000, 1, "The least `consumer.session.timeout.ms` of a group.",
		func(b *Broker) *int { return &b.GroupLeast.SessionTimeoutMs }),
	integer("group.consumer.max.session.timeout.ms", 60_000, 1, "The most `consumer.session.timeout.ms` of a group.",
		func(b *Broker) *int { return &b.GroupMost.SessionTimeoutMs }),
	integer("group.consumer.min.heartbeat.interval.ms", 5000, 1, "The least `consumer.heartbeat.interval.ms` of a group.",
		func(b *Broker) *int { return &b.GroupLeast.HeartbeatIntervalMs }),
	integer("group.consumer.max.heartbeat.interval.ms", 15_000, 1, "The most `consumer.heartbeat.interval.ms` of a group.",
		func(b *Broker) *int { return &b.GroupMost.HeartbeatIntervalMs }),
	number("offsets.retention.minutes", -1, -1, math.MaxInt32, "How long an empty group keeps positions that protect no data. -1 or 0 keeps them until their topic is deleted.",
		func(b *Broker) *int64 { return &b.OffsetsRetentionMinutes }),
	integer("offset.metadata.max.bytes", 4096, 0, "The most metadata with a committed offset.",
		func(b *Broker) *int { return &b.OffsetMetadataMaxBytes }),

	long("transaction.max.timeout.ms", 900_000, 1, "The longest timeout that a transaction may ask for.",
		func(b *Broker) *int64 { return &b.TransactionMaxTimeoutMs }),
	long("transactional.id.expiration.ms", 7*day, 1, "How long an unused transactional ID is remembered.",
		func(b *Broker) *int64 { return &b.TransactionalIDExpirationMs }),

	strs("listeners", "Kafka listeners, each `NAME://HOST:PORT`, in place of `--kafka`.",
		func(b *Broker) *[]string { return &b.Listeners }),
	strs("advertised.listeners", "The address that each listener tells its clients, as `NAME://HOST:PORT`.",
		func(b *Broker) *[]string { return &b.AdvertisedListeners }),
	strs("listener.security.protocol.map", "Each listener's protocol, as `NAME:PROTOCOL`. `SSL` needs `--tls-cert`, `SASL_PLAINTEXT` needs `--auth`, and `SASL_SSL` both. So does a listener with such a name.",
		func(b *Broker) *[]string { return &b.ListenerProtocols }),
	integer("max.connections", 20_000, 1, "The most open connections, for Kafka and again for HTTP. Under a low `ulimit -n` they share what files leave of it, and either may take nine tenths.",
		func(b *Broker) *int { return &b.MaxConnections }),
	integer("max.connections.per.ip", -1, -1, "The most connections to one port from one address. -1 is nine tenths of what the port takes.",
		func(b *Broker) *int { return &b.MaxConnectionsPerIP }),
	long("connections.max.idle.ms", 600_000, 1, "A connection that is silent this long is closed.",
		func(b *Broker) *int64 { return &b.ConnectionsMaxIdleMs }),
	integer("socket.request.max.bytes", 100<<20, 1024, "The largest Kafka request.",
		func(b *Broker) *int { return &b.RequestBytesMax }),
	long("queued.max.request.bytes", 256<<20, 1024, "The memory for requests in flight on each port, and again for HTTP readers; a quarter of it for unread Kafka replies. Past it, connections wait their turn.",
		func(b *Broker) *int64 { return &b.QueuedRequestBytes }),
	integer("fetch.max.bytes", 55<<20, 1024, "The most records that one Fetch returns, in bytes.",
		func(b *Broker) *int { return &b.FetchMaxBytes }),

	long("journal.max.bytes", 1<<30, 64<<10, "The journal's cap. It bounds the time that a restart takes.",
		func(b *Broker) *int64 { return &b.JournalBytesMax }),
	long("segment.buffer.bytes", 32<<20, 0, "The memory in which writes to segments are gathered.",
		func(b *Broker) *int64 { return &b.SegmentBufferBytes }),
	integer("segment.open.files.max", 4096, 4, "The most segment files kept open. They get at most a quarter of `ulimit -n`.",
		func(b *Broker) *int { return &b.OpenFilesMax }),
	integer("ids.locks.max", 1_000_000, 1, "The most locks that one shard of an ID set holds. Past it, new locks get status 0.",
		func(b *Broker) *int { return &b.IDLocksMax }),
	long("ids.memory.bytes", 32<<20, 4096, "The memory for IDs that are not yet sealed into files.",
		func(b *Broker) *int64 { return &b.IDMemoryBytes }),
	long("disk.reserve.bytes", -1, -1, "The free space below which appends are refused. -1 picks it from the disk's size.",
		func(b *Broker) *int64 { return &b.DiskReserveBytes }),

	inert[Broker]("log.initial.task.delay.ms", TypeLong, "0", "Background work starts at once."),
	inert[Broker]("log.cleaner.enable", TypeBool, "true", "The cleaner always runs, so `false` is refused."),
	inert[Broker]("log.cleaner.threads", TypeInt, "1", ownThreads),
	inert[Broker]("log.cleaner.io.buffer.size", TypeInt, "524288", "The cleaner sizes its own buffers."),
	inert[Broker]("background.threads", TypeInt, "10", ownThreads),
	inert[Broker]("transaction.partition.verification.enable", TypeBool, "true", "A write outside its transaction is always refused."),
	inert[Broker]("num.network.threads", TypeInt, "3", ownThreads),
	inert[Broker]("num.io.threads", TypeInt, "8", ownThreads),
	inert[Broker]("num.replica.fetchers", TypeInt, "1", ownThreads),
	inert[Broker]("num.recovery.threads.per.data.dir", TypeInt, "2", ownThreads),
	inert[Broker]("socket.send.buffer.bytes", TypeInt, "-1", "The system sizes socket buffers."),
	inert[Broker]("socket.receive.buffer.bytes", TypeInt, "-1", "The system sizes socket buffers."),
	inert[Broker]("offsets.topic.replication.factor", TypeInt, "3", "Groups have up to three replicas, so more is refused."),
	inert[Broker]("offsets.topic.num.partitions", TypeInt, "50", "Groups are not kept in a topic."),
	inert[Broker]("transaction.state.log.replication.factor", TypeInt, "3", "Transactions have up to three replicas, so more is refused."),
	inert[Broker]("transaction.state.log.min.isr", TypeInt, "2", "Transactions wait for two of three replicas, so more is refused."),
	inert[Broker]("transaction.state.log.num.partitions", TypeInt, "50", "Transactions are not kept in a topic."),
	inert[Broker]("transaction.abort.timed.out.transaction.cleanup.interval.ms", TypeInt, "10000", "A transaction is aborted when its timeout ends."),
	inert[Broker]("add.partitions.to.txn.retry.backoff.ms", TypeInt, "20", "A producer never has to retry that request."),
	inert[Broker]("leader.replication.throttled.rate", TypeLong, longMaxStr, "Every bulk copy is throttled."),
	inert[Broker]("follower.replication.throttled.rate", TypeLong, longMaxStr, "Every bulk copy is throttled."),
	inert[Broker]("replica.alter.log.dirs.io.max.bytes.per.second", TypeLong, longMaxStr, "A node has one data directory."),
})

// coarse lists Kafka's other units for two topic defaults. A finer unit wins.
var coarse = []struct {
	name, topicName string
	ms              int64
}{
	{"log.retention.minutes", "retention.ms", 60_000},
	{"log.retention.hours", "retention.ms", 3600_000},
	{"log.roll.hours", "segment.ms", 3600_000},
}

// DefaultBroker returns the built-in defaults.
func DefaultBroker() Broker {
	b := brokerTable.defaults()
	b.GroupDefaults = groupTable.defaults()
	return b
}

// BrokerInfos describes every node setting that is not a topic default, in order of name.
func BrokerInfos() []Info { return brokerTable.infos() }

// TopicName returns the topic setting whose default a node setting gives.
func TopicName(brokerName string) (string, bool) {
	for _, d := range topicTable {
		if brokerName == d.Name || brokerName == d.BrokerName && brokerName != "" {
			return d.Name, true
		}
	}
	return "", false
}

// Overlay returns node settings in which those of over replace those of base, also where
// the two have different names for one topic default.
func Overlay(base, over Values) Values {
	target := func(name string) string {
		for _, unit := range coarse {
			if name == unit.name {
				return unit.topicName
			}
		}
		topicName, _ := TopicName(name)
		return cmp.Or(topicName, name)
	}
	all := Values{}
	maps.Copy(all, base)
	for name := range over {
		maps.DeleteFunc(all, func(other, _ string) bool { return target(other) == target(name) })
	}
	maps.Copy(all, over)
	return all
}

// ParseBroker reads a node's settings. A topic setting, under its own name or Kafka's
// name for the broker's, becomes the default for all topics.
func ParseBroker(values Values) (Broker, error) {
	b := DefaultBroker()
	b.Given, b.TopicDefaults = Values{}, Values{}
	rest := maps.Clone(values)
	for _, unit := range slices.Backward(coarse) {
		text, ok := rest[unit.name]
		if !ok {
			continue
		}
		delete(rest, unit.name)
		var n int64
		d := number(unit.name, 0, -1, math.MaxInt32, "", func(n *int64) *int64 { return n })
		canonical, err := d.apply(&n, unit.name, text)
		if err != nil {
			return Broker{}, err
		}
		b.Given[unit.name] = canonical
		b.TopicDefaults[unit.topicName] = strconv.FormatInt(max(n*unit.ms, -1), 10)
	}
	for _, name := range slices.Sorted(maps.Keys(rest)) {
		var err error
		if b.Given[name], err = b.apply(name, rest[name]); err != nil {
			return Broker{}, err
		}
	}
	if _, err := ParseTopic(b.TopicDefaults); err != nil {
		return Broker{}, err
	}
	if text, given := b.TopicDefaults[dedupID]; given {
		if err := CheckNew(dedupID, text); err != nil {
			return Broker{}, err
		}
	}
	if err := cmp.Or(CheckPromises(b.Given), b.CheckGroup(nil), CheckMinInSync(b.TopicDefaults[MinInSync], b.DefaultReplicationFactor)); err != nil {
		return Broker{}, err
	}
	return b, nil
}

func (b *Broker) apply(name, text string) (string, error) {
	if d, ok := brokerTable.find(name); ok {
		return d.apply(b, name, text)
	}
	topicName, ok := TopicName(name)
	if !ok {
		return "", unknown("server", name, brokerNames())
	}
	d, _ := topicTable.find(topicName)
	canonical, err := d.apply(new(Topic), name, text)
	b.TopicDefaults[topicName] = canonical
	return canonical, err
}

func brokerNames() []string {
	names := append(brokerTable.names(), topicTable.names()...)
	for _, d := range topicTable {
		if d.BrokerName != "" {
			names = append(names, d.BrokerName)
		}
	}
	for _, unit := range coarse {
		names = append(names, unit.name)
	}
	return names
}
