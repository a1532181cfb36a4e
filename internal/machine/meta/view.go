package meta

import (
	"cmp"
	"encoding/base64"
	"hash/fnv"
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/security/auth"
	"github.com/oncelog/oncelog/internal/security/quota"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

// View is the metadata at one index. Nothing reachable from a published View may be changed.
type View struct {
	// Index is that of the last command that succeeded.
	Index uint64 `cbor:"1,keyasint"`

	Topics Table[string, *Topic]       `cbor:"2,keyasint"`
	IDSets map[string]*IDSet           `cbor:"3,keyasint"`
	Nodes  map[shard.NodeID]*Node      `cbor:"4,keyasint"`
	Shards Table[shard.ID, *Placement] `cbor:"5,keyasint"`
	// Groups and Txns are the coordinators. Their number never changes.
	Groups []shard.ID `cbor:"6,keyasint"`
	Txns   []shard.ID `cbor:"7,keyasint"`

	// Keys fingerprint IDs, the newest first. KeysVersion is the index of their last change.
	Keys        idstore.Keys `cbor:"8,keyasint"`
	KeysVersion uint64       `cbor:"9,keyasint"`

	// NodeDefaults are the topic defaults that nodes were started with, as settings.MergeDefaults
	// left them. LiveDefaults were set through the API, and win over them.
	// From shard.Rules2 on, both also hold the settings that all nodes share.
	NodeDefaults settings.Values `cbor:"10,keyasint,omitempty"`
	LiveDefaults settings.Values `cbor:"11,keyasint,omitempty"`

	// NextShard is above every shard ID ever given, so a lower ID that is not in Shards has been removed.
	NextShard      shard.ID `cbor:"12,keyasint"`
	NextProducerID int64    `cbor:"13,keyasint,omitempty"`
	// RemovedDisks belonged to nodes that were removed, and may not come back.
	RemovedDisks []shard.DiskID `cbor:"14,keyasint,omitempty"`
	// Upgraded is the version of the rules that the stored topics have been brought up to, or zero.
	Upgraded uint16 `cbor:"20,keyasint,omitempty"`

	Users map[string]*auth.User `cbor:"30,keyasint,omitempty"`
	ACLs  acl.List              `cbor:"31,keyasint,omitempty"`
	// LoginsRequired keeps a node that was started without --auth from serving clients.
	LoginsRequired bool `cbor:"32,keyasint,omitempty"`

	Quotas quota.Table `cbor:"56,keyasint,omitempty"`

	// GroupSettings holds, by name, the settings that groups have of their own. They outlive their groups.
	GroupSettings map[string]settings.Values `cbor:"48,keyasint,omitempty"`

	Mirrors map[string]*Mirror `cbor:"64,keyasint,omitempty"`
	// LeftAccess has what deleted mirrors had copied, by their sources' cluster IDs. A new mirror of one goes on following it.
	LeftAccess map[string]MirrorAccess `cbor:"65,keyasint,omitempty"`

	indexes    `cbor:"-"`
	changes    *changeLog
	superseded chan struct{}
}

// UUID identifies a topic or a cluster.
type UUID [16]byte

// String returns Kafka's spelling of id.
func (id UUID) String() string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// Superseded is closed once a newer View has been published.
func (v *View) Superseded() <-chan struct{} { return v.superseded }

// Ready reports whether the cluster has been bootstrapped.
func (v *View) Ready() bool { return len(v.Groups) > 0 }

// Topic returns the topic of a name, or fault.UnknownTopic.
func (v *View) Topic(name string) (*Topic, error) {
	if t := v.Topics.Get(name); t != nil {
		return t, nil
	}
	return nil, fault.New(fault.UnknownTopic, "topic %.260q does not exist", name)
}

// TopicByID returns the topic with an ID, or fault.UnknownTopicID.
func (v *View) TopicByID(id UUID) (*Topic, error) {
	if t := v.topicWithID(id); t != nil {
		return t, nil
	}
	return nil, fault.New(fault.UnknownTopicID, "no topic has the ID %s; it may have been deleted", id)
}

// SortedTopics returns the topics in order of name.
func (v *View) SortedTopics() []*Topic { return v.Topics.values() }

// SortedIDSets returns the ID sets in order of name.
func (v *View) SortedIDSets() []*IDSet { return sorted(v.IDSets) }

// SortedNodes returns the nodes in order of ID.
func (v *View) SortedNodes() []*Node { return sorted(v.Nodes) }

// SortedShards returns every shard's placement in order of ID.
func (v *View) SortedShards() []*Placement { return v.Shards.values() }

func sorted[K cmp.Ordered, V any](m map[K]V) []V {
	values := make([]V, 0, len(m))
	for _, key := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[key])
	}
	return values
}

// Removed reports whether a shard once existed and is gone for good. A shard that this
// View is too old to know of has not been removed.
func (v *View) Removed(id shard.ID) bool { return id < v.NextShard && v.Shards.Get(id) == nil }

// GroupShard returns the coordinator of a consumer group or cursor.
func (v *View) GroupShard(name string) shard.ID { return byName(v.Groups, name) }

// TxnShard returns the coordinator of a transactional ID.
func (v *View) TxnShard(name string) shard.ID { return byName(v.Txns, name) }

// byName is part of the stored format: it says which shard holds a name's state.
func byName(shards []shard.ID, name string) shard.ID {
	h := fnv.New32a()
	_, _ = h.Write([]byte(name))
	return shards[h.Sum32()%uint32(len(shards))]
}

// clone returns a View that commands can change without touching v.
func (v *View) clone() *View {
	c := *v
	c.Topics, c.Shards, c.indexes = v.Topics.clone(), v.Shards.clone(), v.indexes.clone()
	c.IDSets, c.Nodes = cloneMap(v.IDSets), cloneMap(v.Nodes)
	c.changes = v.changes.next(v.Shards.Len())
	c.superseded = make(chan struct{})
	return &c
}

func cloneMap[K comparable, V any](m map[K]V) map[K]V {
	if m == nil {
		return map[K]V{}
	}
	return maps.Clone(m)
}
