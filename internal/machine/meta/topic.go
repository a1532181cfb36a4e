package meta

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/claim"
	"github.com/oncelog/oncelog/internal/shard"
)

// The commands on topics. Each is safe to send again.
var (
	CreateTopic   = define(0x0110, "CreateTopic", createTopic)
	DeleteTopic   = define(0x0111, "DeleteTopic", deleteTopic)
	AddPartitions = define(0x0112, "AddPartitions", addPartitions)
)

// Topic is a named set of partitions.
type Topic struct {
	Name    string    `cbor:"1,keyasint"`
	ID      UUID      `cbor:"2,keyasint"`
	Created time.Time `cbor:"3,keyasint"`
	// Partitions holds each partition's shard, by number.
	Partitions []shard.ID `cbor:"4,keyasint"`
	// Overrides are the settings given to this topic, and Settings all that are in effect.
	Overrides settings.Values `cbor:"5,keyasint,omitempty"`
	Settings  settings.Topic  `cbor:"6,keyasint"`
	// Version is the index of the last change to Settings or to the number of partitions.
	Version uint64 `cbor:"7,keyasint"`
	// Homes are the partitions that remember its IDs, unless each remembers its own records'.
	Homes claim.Homes `cbor:"8,keyasint,omitzero"`
	// Sizes are the numbers of partitions that it had before each time that some were added.
	Sizes []int32 `cbor:"9,keyasint,omitempty"`
	// Mirrored is set until a topic that a mirror made is promoted.
	Mirrored *Mirrored `cbor:"10,keyasint,omitempty"`
}

// Earlier returns the first and last of the partitions that the topic had before one was added,
// or nil for one that it was created with.
func (t *Topic) Earlier(index int32) []shard.ID {
	if growths, _ := slices.BinarySearch(t.Sizes, index+1); growths > 0 {
		return []shard.ID{t.Partitions[0], t.Partitions[t.Sizes[growths-1]-1]}
	}
	return nil
}

// Partition returns a partition's shard, or fault.UnknownTopic.
func (t *Topic) Partition(index int32) (shard.ID, error) {
	if index < 0 || int(index) >= len(t.Partitions) {
		return 0, fault.New(fault.UnknownTopic, "topic %q has no partition %d; its partitions are 0 to %d", t.Name, index, len(t.Partitions)-1)
	}
	return t.Partitions[index], nil
}

// NameBytesMax is the longest name of a topic or an ID set.
const NameBytesMax = 249

// TopicPartitionsMax keeps a partition's directory name within 255 bytes.
const TopicPartitionsMax = 100_000

// CheckTopicName refuses a name that Kafka would, or that is unsafe in a path.
func CheckTopicName(name string) error { return checkName(fault.InvalidTopic, "topic", name) }

func checkName(code fault.Code, kind, name string) error {
	illegal := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("._-", r)
	}
	switch {
	case name == "" || name == "." || name == "..":
		return fault.New(code, "%q cannot be a %s's name", name, kind)
	case len(name) > NameBytesMax:
		return fault.New(code, "the %s's name is %d bytes long, over the limit of %d", kind, len(name), NameBytesMax)
	case strings.ContainsFunc(name, illegal):
		return fault.New(code, "%q cannot be a %s's name: use only ASCII letters, digits, '.', '_' and '-'", name, kind)
	}
	return nil
}

// Growth asks for a topic to have a number of partitions.
type Growth struct {
	Partitions int32 `cbor:"1,keyasint"` // in all
	// Assignment, if set, lists the replicas of each new partition.
	Assignment [][]shard.NodeID `cbor:"2,keyasint,omitempty"`
	// Limit is the most partitions that all topics together may have.
	Limit int `cbor:"3,keyasint"`
	// Down lists nodes to avoid if there are enough others.
	Down []shard.NodeID `cbor:"4,keyasint,omitempty"`
}

// CreateTopicRequest describes a new topic. Its random ID makes a retry succeed.
type CreateTopicRequest struct {
	Name     string          `cbor:"1,keyasint"`
	ID       UUID            `cbor:"2,keyasint"`
	Growth   Growth          `cbor:"3,keyasint"`
	Replicas int             `cbor:"4,keyasint"` // or AutoReplicas; ignored with an Assignment
	Settings settings.Values `cbor:"5,keyasint,omitempty"`
	// FoldCase is set where file names ignore case, so that topics' names must too.
	FoldCase bool `cbor:"6,keyasint,omitempty"`
}

func createTopic(e *edit, req *CreateTopicRequest) error { return e.addTopic(req, nil) }

func (e *edit) addTopic(req *CreateTopicRequest, mark *Mirrored) error {
	if err := CheckTopicName(req.Name); err != nil {
		return err
	}
	if t := e.Topics.Get(req.Name); t != nil {
		if t.ID == req.ID {
			return nil
		}
		return fault.New(fault.TopicExists, "topic %q already exists", req.Name)
	}
	if req.FoldCase {
		if t := e.topicIgnoringCase(req.Name); t != nil {
			return fault.New(fault.InvalidTopic, "%q differs only in case from topic %q, and this file system cannot tell them apart", req.Name, t.Name)
		}
	}
	if err := e.checkChanges(Changes(req.Settings)); err != nil {
		return err
	}
	t := Topic{Name: req.Name, ID: req.ID, Created: e.now, Mirrored: mark}
	var err error
	if t.Overrides, err = settings.CanonicalTopic(req.Settings); err != nil {
		return err
	}
	if t.Settings, err = e.parseTopic(e.NodeDefaults, e.LiveDefaults, &t); err != nil {
		return err
	}
	if req.Growth.Partitions < 1 {
		return fault.New(fault.InvalidPartitions, "a topic needs at least 1 partition, not %d", req.Growth.Partitions)
	}
	factor := req.Replicas
	if len(req.Growth.Assignment) > 0 {
		factor = len(req.Growth.Assignment[0])
	}
	return e.grow(t, req.Growth, factor)
}

// grow stores t with more partitions.
func (e *edit) grow(t Topic, g Growth, factor int) error {
	have := len(t.Partitions)
	added, total := int(g.Partitions)-have, e.partitions
	if g.Partitions > TopicPartitionsMax {
		return fault.New(fault.InvalidPartitions, "a topic may have at most %d partitions, not %d", TopicPartitionsMax, g.Partitions)
	}
	if total+added > g.Limit {
		return fault.New(fault.LimitReached, "%d more partitions would make %d in all, over partitions.max (%d)", added, total+added, g.Limit)
	}
	p := e.newPlanner()
	p.down = g.Down
	if g.Assignment != nil && len(g.Assignment) != added {
		return fault.New(fault.InvalidAssignment, "%d partitions are being added, but replicas are listed for %d", added, len(g.Assignment))
	}
	for _, replicas := range g.Assignment {
		if err := e.checkAssignment(replicas); err != nil {
			return err
		}
		if len(replicas) != p.size(factor) {
			return fault.New(fault.InvalidAssignment, "every partition needs %d replicas, and one has %d", p.size(factor), len(replicas))
		}
	}
	if err := p.checkFactor(factor); err != nil {
		return err
	}

	t.Partitions = slices.Clone(t.Partitions)
	for i := range added {
		spec := shard.Spec{Kind: shard.KindPartition, Name: t.Name, Index: int32(have + i)}
		spec.Dir = fmt.Sprintf("topics/%s-%d", spec.Name, spec.Index)
		var replicas []shard.NodeID
		if g.Assignment != nil {
			replicas = g.Assignment[i]
		} else {
			replicas = p.pick(factor)
		}
		id := e.addShard(spec, factor, replicas)
		e.Shards.Get(id).Pinned = g.Assignment != nil
		t.Partitions = append(t.Partitions, id)
	}
	e.putTopic(t)
	return nil
}

func (e *edit) putTopic(t Topic) {
	e.giveHomes(&t)
	t.Version = e.index
	e.setTopic(&t)
}

// TopicRef names a topic by its ID, so that a command cannot reach a later topic of the same name.
type TopicRef struct {
	ID UUID `cbor:"1,keyasint"`
}

func deleteTopic(e *edit, req *TopicRef) error {
	return deleteTopics(e, &[]TopicRef{*req})
}

// AddPartitionsRequest grows a topic.
type AddPartitionsRequest struct {
	ID     UUID   `cbor:"1,keyasint"`
	Growth Growth `cbor:"2,keyasint"`
}

func addPartitions(e *edit, req *AddPartitionsRequest) error {
	t, err := e.TopicByID(req.ID)
	switch {
	case err != nil:
		return err
	case t.Mirrored != nil:
		return t.CheckWritable()
	case int(req.Growth.Partitions) <= len(t.Partitions):
		return fault.New(fault.InvalidPartitions, "topic %q already has %d partitions, and their number can only rise", t.Name, len(t.Partitions))
	case t.Settings.DedupWindowMs > 0 && t.Homes.Since == 0:
		if err := shard.Require(e.rules, shard.Rules2, "adding partitions to a deduplicating topic"); err != nil {
			return err
		}
		return fault.New(fault.InvalidPartitions, "partitions cannot be added to topic %q while it has dedup.routing=murmur2: keys would move to "+
			"partitions that do not remember their IDs. Set dedup.routing=any first, which keeps the IDs", t.Name)
	}
	grown := *t
	if e.rules >= shard.Rules2 {
		grown.Sizes = append(slices.Clone(t.Sizes), int32(len(t.Partitions)))
	}
	return e.grow(grown, req.Growth, e.Shards.Get(t.Partitions[0]).Factor)
}
