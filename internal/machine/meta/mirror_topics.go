package meta

import (
	"maps"
	"slices"
	"strings"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/shard"
)

// The commands on mirrored topics. Each is safe to send again.
var (
	// MirrorTopics creates topics, or brings them into line with the source's. Done.Refusals has those that it could not.
	MirrorTopics = define(0x0183, "MirrorTopics", mirrorTopics).since(shard.Rules2)
	// StopMirroring ends the copying of one topic for good.
	StopMirroring = define(0x0184, "StopMirroring", stopMirroring).since(shard.Rules2)
	// PromoteTopics opens topics for writing, all or none.
	PromoteTopics = define(0x0185, "PromoteTopics", promoteTopics).since(shard.Rules2)
)

// Mirrored marks a topic that only a mirror may write to. It outlives its mirror, and ends with promotion.
type Mirrored struct {
	Mirror MirrorRef `cbor:"1,keyasint"`
	// Cluster and Source are the IDs of the source and of its topic. Source is zero if that has none.
	Cluster string `cbor:"2,keyasint,omitempty"`
	Source  UUID   `cbor:"3,keyasint"`
	// Settings are those of the topic's overrides that follow the source's.
	Settings settings.Values `cbor:"4,keyasint,omitempty"`
	// Stopped says why the copy can never go on, or is empty.
	Stopped string `cbor:"5,keyasint,omitempty"`
}

// Copying reports whether a mirror may add to a topic now.
func (v *View) Copying(t *Topic) bool {
	if t.Mirrored == nil || t.Mirrored.Stopped != "" {
		return false
	}
	m := v.Mirrors[t.Mirrored.Mirror.Name]
	return m != nil && m.ID == t.Mirrored.Mirror.ID && m.Running()
}

// MirroredTopics returns the topics that bear a mirror's name, in order. Some may be from a deleted namesake.
func (v *View) MirroredTopics(mirror string) (topics []*Topic) {
	for _, t := range v.Topics.All() {
		if t.Mirrored != nil && t.Mirrored.Mirror.Name == mirror {
			topics = append(topics, t)
		}
	}
	return topics
}

// CheckWritable refuses a change that only the topic's mirror may make.
func (t *Topic) CheckWritable() error {
	if t.Mirrored == nil {
		return nil
	}
	return fault.Mirrored(t.Name, t.Mirrored.Mirror.Name)
}

// checkAlterable refuses a change to a setting that follows the source's. Compacting what the source does not would lose records.
func (t *Topic) checkAlterable(next settings.Values) error {
	if t.Mirrored == nil {
		return nil
	}
	for _, name := range append(slices.Sorted(maps.Keys(t.Mirrored.Settings)), "cleanup.policy") {
		if next[name] != t.Overrides[name] {
			return fault.New(fault.TopicMirrored, "%s of topic %q follows its source through mirror %q; change it there, or promote the topic first",
				name, t.Name, t.Mirrored.Mirror.Name)
		}
	}
	return nil
}

// TopicAtSource is a topic as its source has it.
type TopicAtSource struct {
	ID UUID `cbor:"1,keyasint"`
	// Create has the source's name, number of partitions and settings. The rest is used only if the topic is missing.
	Create CreateTopicRequest `cbor:"2,keyasint"`
}

// MirrorTopicsRequest lists some of a source's topics.
type MirrorTopicsRequest struct {
	Mirror MirrorRef       `cbor:"1,keyasint"`
	Topics []TopicAtSource `cbor:"2,keyasint"`
}

func mirrorTopics(e *edit, req *MirrorTopicsRequest) error {
	m, err := e.runningMirror(req.Mirror)
	if err != nil {
		return err
	}
	e.refusals = map[int]*fault.Error{}
	for i := range req.Topics {
		if err := e.mirrorTopic(m, &req.Topics[i]); err != nil {
			e.refusals[i] = fault.From(err)
		}
	}
	return nil
}

// TryMirroring returns the refusal, if any, that MirrorTopics would give a topic.
func (v *View) TryMirroring(m *Mirror, source *TopicAtSource) error {
	e := edit{View: v.clone(), index: v.Index + 1, rules: shard.RulesNewest}
	return e.mirrorTopic(m, source)
}

// Followed returns those of a source topic's settings that the mirror does not give itself.
func (m *Mirror) Followed(source settings.Values) settings.Values {
	followed := cloneMap(source)
	maps.DeleteFunc(followed, func(name, _ string) bool { _, own := m.Settings[name]; return own })
	return followed
}

// SettingsFor returns the overrides of a new copy of a topic. Like a default, the mirror's window does
// not reach the topics that Streams and Connect make for themselves.
func (m *Mirror) SettingsFor(topic string, source settings.Values) settings.Values {
	all := cloneMap(source)
	internal := repartition.MatchString(topic) || mayBeInternal.MatchString(topic) && strings.Contains(source["cleanup.policy"], "compact")
	for name, value := range m.Settings {
		if !internal || !strings.HasPrefix(name, "dedup.") {
			all[name] = value
		}
	}
	return all
}

// Conflict says why a mirror must leave a local topic alone, or returns nil. It may take over the
// topic of a deleted mirror that had the same source.
func (v *View) Conflict(m *Mirror, t *Topic) error {
	switch mark := t.Mirrored; {
	case mark == nil:
		return fault.New(fault.TopicExists, "a local topic has the same name, and is never overwritten; delete it to have the source's copied")
	case mark.Mirror == m.Ref():
		return nil
	case mark.Cluster != m.Cluster:
		return fault.New(fault.TopicExists, "mirror %q copied the local topic from another cluster; delete the topic to have this source's copied", mark.Mirror.Name)
	}
	if other, err := v.MirrorOf(t.Mirrored.Mirror); err == nil {
		return fault.New(fault.TopicExists, "mirror %q already copies it", other.Name)
	}
	return nil
}

// MadeAnew is why a topic stops whose ID at the source has changed.
const MadeAnew = "the source has deleted the topic and made it anew"

func (e *edit) mirrorTopic(m *Mirror, source *TopicAtSource) error {
	create := source.Create
	if _, promoted := slices.BinarySearch(m.Promoted, create.Name); promoted {
		return nil
	}
	given, err := settings.CanonicalTopic(create.Settings)
	if err != nil {
		return err
	}
	mark := &Mirrored{Mirror: m.Ref(), Cluster: m.Cluster, Source: source.ID, Settings: m.Followed(given)}
	old := e.Topics.Get(create.Name)
	if old == nil {
		create.Settings = m.SettingsFor(create.Name, given)
		return e.addTopic(&create, mark)
	}
	if err := e.Conflict(m, old); err != nil {
		return err
	}

	t, was := *old, *old.Mirrored
	if was.Stopped == "" && was.Source != (UUID{}) && source.ID != (UUID{}) && was.Source != source.ID {
		was.Stopped = MadeAnew
	}
	if was.Stopped != "" { // It keeps the settings of the topic that it is a copy of.
		was.Mirror, t.Mirrored = m.Ref(), &was
		e.putTopic(t)
		return nil
	}
	if source.ID == (UUID{}) {
		mark.Source = was.Source
	}
	t.Mirrored, t.Overrides = mark, cloneMap(t.Overrides)
	for name := range was.Settings {
		delete(t.Overrides, name)
	}
	if maps.Copy(t.Overrides, mark.Settings); was.Mirror != mark.Mirror {
		maps.Copy(t.Overrides, m.SettingsFor(t.Name, given))
	}
	if t.Settings, err = e.parseTopic(e.NodeDefaults, e.LiveDefaults, &t); err != nil {
		return err
	}
	if int(create.Growth.Partitions) > len(t.Partitions) {
		t.Sizes = append(slices.Clone(t.Sizes), int32(len(t.Partitions)))
		return e.grow(t, create.Growth, e.Shards.Get(t.Partitions[0]).Factor)
	}
	e.putTopic(t)
	return nil
}

// StopRequest says why a topic's copy cannot go on.
type StopRequest struct {
	Topic UUID   `cbor:"1,keyasint"`
	Cause string `cbor:"2,keyasint"`
}

func stopMirroring(e *edit, req *StopRequest) error {
	if old := e.topicWithID(req.Topic); old != nil && old.Mirrored != nil && old.Mirrored.Stopped == "" {
		t, mark := *old, *old.Mirrored
		mark.Stopped, t.Mirrored = req.Cause, &mark
		e.putTopic(t)
	}
	return nil
}

// Promotion names the topics to open for writing.
type Promotion struct {
	// Mirror's ID is zero if it has been deleted.
	Mirror MirrorRef `cbor:"1,keyasint"`
	// Topics has the number of partitions that each topic was found with.
	Topics []PromotedTopic `cbor:"2,keyasint,omitempty"`
	// Finish ends the mirror too. It is refused if a topic would be left.
	Finish bool `cbor:"3,keyasint,omitempty"`
}

// PromotedTopic is one topic of a Promotion.
type PromotedTopic struct {
	ID         UUID `cbor:"1,keyasint"`
	Partitions int  `cbor:"2,keyasint"`
}

func promoteTopics(e *edit, req *Promotion) error {
	changed := fault.New(fault.Busy, "the topics of mirror %q changed while they were being promoted; try again", req.Mirror.Name)
	var opened []Topic
	for _, p := range req.Topics {
		old := e.topicWithID(p.ID)
		if old == nil || old.Mirrored == nil {
			continue
		}
		if len(old.Partitions) != p.Partitions || old.Mirrored.Mirror.Name != req.Mirror.Name {
			return changed
		}
		t := *old
		t.Mirrored = nil
		if parsed, err := e.parseTopic(e.NodeDefaults, e.LiveDefaults, &t); err == nil {
			t.Settings = parsed
		}
		opened = append(opened, t)
	}
	if req.Finish && len(opened) < len(e.MirroredTopics(req.Mirror.Name)) {
		return changed
	}
	names := make([]string, len(opened))
	for i, t := range opened {
		e.putTopic(t)
		names[i] = t.Name
	}
	if old, err := e.MirrorOf(req.Mirror); err == nil {
		m := *old
		m.Promoted = slices.Compact(slices.Sorted(slices.Values(append(names, m.Promoted...))))
		if req.Finish { // The secrets are of no more use.
			m.Finished, m.Paused, m.Client, m.Access = true, false, nil, MirrorAccess{}
		}
		e.putMirror(m)
	}
	return nil
}
