package group

import "github.com/oncelog/oncelog/internal/shard"

// Queues, which Kafka calls share groups. This shard says which exist, on which topics and with which
// members. What has been delivered and settled is kept by the partitions.
var (
	// OpenQueue adds topics to a queue, first creating it if asked to. It changes no topic that the queue has.
	// It gives fault.WrongGroupKind for the name of a cursor or consumer group.
	OpenQueue = shard.DefineRequest[OpenQueueRequest, Queue](&requests, 0x0350, "group.OpenQueue", (*Machine).openQueue).Since(shard.Rules2)
	// DescribeQueue returns a queue with its members, or fault.UnknownGroup.
	DescribeQueue = shard.DefineQuery[Name, Queue](&requests, 0x0351, "group.DescribeQueue", (*Machine).describeQueue).Since(shard.Rules2)
	// ListQueues returns the queues of one shard, ordered by name. Detail adds their topics and members.
	ListQueues = shard.DefineQuery[ListRequest, QueueList](&requests, 0x0352, "group.ListQueues", (*Machine).listQueues).Since(shard.Rules2)
	// DeleteQueue removes a queue that has no members, or some of its topics. Its reply lists the topics that went.
	DeleteQueue = shard.DefineRequest[DeleteQueueRequest, Queue](&requests, 0x0353, "group.DeleteQueue", (*Machine).deleteQueue).Since(shard.Rules2)
	// ShareHeartbeat joins a queue, creating it if need be, leaves it, or tells a member its partitions.
	// Of the request it reads the IDs, the epoch, the rack and the topics.
	ShareHeartbeat = shard.DefineRequest[ConsumerRequest, ConsumerReply](&requests, 0x0354, "group.ShareHeartbeat", (*Machine).shareHeartbeat).Since(shard.Rules2)
)

// Queue is a picture of a queue.
type Queue struct {
	Name string `cbor:"1,keyasint"`
	// Incarnation is the index of the entry that created it. A later queue of the name has a higher one.
	Incarnation uint64 `cbor:"2,keyasint"`
	// Topics is in order of First. It is shared, and must not be changed. A deleted topic may linger in it.
	Topics []QueueTopic `cbor:"3,keyasint"`
	// Membership is that of Kafka's clients. Other workers are not members.
	Membership ConsumersDescription `cbor:"4,keyasint"`
	// Native says that no Kafka client made it, which changes some of its defaults.
	Native bool `cbor:"5,keyasint,omitempty"`
}

// QueueTopic is a topic that a queue has started on.
type QueueTopic struct {
	Name string  `cbor:"1,keyasint"`
	ID   TopicID `cbor:"2,keyasint"`
	// First is the shard of its partition 0, by which this shard knows the topic.
	First shard.ID `cbor:"3,keyasint"`
	// Partitions is how many it had when the queue started on it.
	Partitions int32 `cbor:"4,keyasint"`
	// Start says where the queue starts in those, as ListOffsets does: a time in Unix milliseconds, -1 for the end or -2 for the beginning.
	Start int64 `cbor:"5,keyasint"`
	// Incarnation is ignored in a request. It is higher each time
	// that a queue of this name starts on the topic, so a partition can tell the new state from the deleted.
	Incarnation uint64 `cbor:"6,keyasint,omitempty"`
}

// OpenQueueRequest names a queue and the topics that it is to have.
type OpenQueueRequest struct {
	Group  string       `cbor:"1,keyasint"`
	Topics []QueueTopic `cbor:"2,keyasint,omitempty"`
	// Create makes a queue that does not exist. Without it the answer is fault.UnknownGroup.
	Create bool `cbor:"3,keyasint,omitempty"`
	Native bool `cbor:"4,keyasint,omitempty"` // for a queue that this creates
}

// DeleteQueueRequest removes a whole queue, or only some of its topics, each known by its First.
type DeleteQueueRequest struct {
	Group  string     `cbor:"1,keyasint"`
	Whole  bool       `cbor:"2,keyasint,omitempty"`
	Topics []shard.ID `cbor:"3,keyasint,omitempty"`
}

// QueueList holds the queues of one shard.
type QueueList struct {
	Queues []Queue `cbor:"1,keyasint"`
}

// QueueOnTopic is one queue's entry in a PositionsReply.
type QueueOnTopic struct {
	Group string     `cbor:"1,keyasint"`
	Topic QueueTopic `cbor:"2,keyasint"`
}
