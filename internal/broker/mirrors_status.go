package broker

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// MirrorState is how a mirror, or one of its topics, stands.
type MirrorState string

// The states.
const (
	MirrorCopying  MirrorState = "copying"   // It is behind the source, or has yet to hear from it.
	MirrorCaughtUp MirrorState = "caught_up" // It has all that the source had committed when it last answered.
	MirrorRetrying MirrorState = "retrying"  // Something fails, and is tried again.
	MirrorPaused   MirrorState = "paused"
	MirrorStopped  MirrorState = "stopped"  // The source no longer continues the copy, which is kept.
	MirrorConflict MirrorState = "conflict" // A local topic has the name.
	MirrorPromoted MirrorState = "promoted"
	MirrorDeleted  MirrorState = "deleted" // The mirror is gone, and left topics that were not promoted.
)

// NotCopied is something of the source's that a mirror leaves out.
type NotCopied = node.NotCopied

// MirrorStatus is a mirror without its secrets, and how far it has got.
type MirrorStatus struct {
	// These are as in meta.Mirror. A deleted mirror has only its Name.
	Name     string
	Created  time.Time
	Brokers  []string
	Cluster  string
	Pattern  string
	Settings settings.Values
	Throttle int64 // in bytes a second for each node, or zero

	// State is paused, promoted or deleted, or else that of the topic that most needs attention.
	State MirrorState
	// Cause says why the source as a whole cannot be followed, or is empty.
	Cause string
	// Contact is when the source last answered, or zero.
	Contact time.Time
	MirrorProgress
	Topics    []MirrorTopic // in order of name
	NotCopied []NotCopied
}

// MirrorProgress sums up some partitions.
type MirrorProgress struct {
	// Lag is how many of the source's offsets, up to its last stable one, have yet to be copied. Gaps count too.
	Lag int64
	// Bytes have been copied so far, and BytesPerSecond in the last few seconds.
	Bytes          int64
	BytesPerSecond float64
	gain           float64
	// CaughtUp is when the copy last had all that the source had committed, or else when it began. It is zero before that.
	CaughtUp time.Time
}

// TimeLeft estimates how long catching up will take. It returns false while the lag is not falling.
func (p *MirrorProgress) TimeLeft() (time.Duration, bool) {
	if p.Lag == 0 || p.gain <= 0 {
		return 0, p.Lag == 0
	}
	const secondsMax = 1e9
	return time.Duration(min(float64(p.Lag)/p.gain, secondsMax) * float64(time.Second)), true
}

func (p *MirrorProgress) add(more MirrorProgress) {
	p.Lag, p.Bytes, p.BytesPerSecond, p.gain = p.Lag+more.Lag, p.Bytes+more.Bytes, p.BytesPerSecond+more.BytesPerSecond, p.gain+more.gain
	if p.CaughtUp.IsZero() || !more.CaughtUp.IsZero() && more.CaughtUp.Before(p.CaughtUp) {
		p.CaughtUp = more.CaughtUp
	}
}

// MirrorTopic is one of a mirror's topics.
type MirrorTopic struct {
	Name  string
	State MirrorState
	// Cause explains a topic that is retrying, stopped or in conflict.
	Cause string
	MirrorProgress
	// Partitions is empty for a topic that is promoted, in conflict, or not yet created.
	Partitions []MirrorPartition
}

// MirrorPartition is one partition of a mirrored topic.
type MirrorPartition struct {
	Index int32
	// Next is the next offset to copy. SourceEnd is the source's last stable offset, or -1 before it is known.
	Next, SourceEnd int64
	// unused is how many offsets a forced promotion would skip. It counts those of open transactions too.
	unused int64
	MirrorProgress
	// Contact is when the source last answered for it, or zero.
	Contact time.Time
	// Cause says what keeps it from being copied, or is empty.
	Cause string
}

// Mirrors returns the status of every mirror in order of name, with the deleted ones that left topics behind.
func (b *mirrorOps) Mirrors(ctx context.Context) ([]*MirrorStatus, error) {
	v, err := b.viewForMirrors(ctx, acl.Describe)
	if err != nil {
		return nil, err
	}
	return b.visibleMirrors(ctx, v)
}

func mirrorNames(v *meta.View) []string {
	names := slices.Collect(maps.Keys(v.Mirrors))
	for _, t := range v.Topics.All() {
		if t.Mirrored != nil && !slices.Contains(names, t.Mirrored.Mirror.Name) {
			names = append(names, t.Mirrored.Mirror.Name)
		}
	}
	slices.Sort(names)
	return names
}

// MirrorStatus gathers a mirror's status from all nodes. It does not contact the source.
func (b *mirrorOps) MirrorStatus(ctx context.Context, name string) (*MirrorStatus, error) {
	v, err := b.viewForMirrors(ctx, acl.Describe)
	if err != nil {
		return nil, err
	}
	return b.visibleMirror(ctx, v, name)
}

// LocalMirrors is Mirrors for metrics: it asks no other node, and lists only the partitions that this one leads.
// It checks no rights.
func (b *mirrorOps) LocalMirrors() (all []*MirrorStatus) {
	v := b.View()
	for _, name := range mirrorNames(v) {
		var reports []*node.MirrorReport
		if m := v.Mirrors[name]; m != nil {
			reports = append(reports, new(b.node.MirrorReport(m.Ref())))
		}
		copies := map[shard.ID]copyState{}
		for _, t := range v.MirroredTopics(name) {
			for _, p := range PartitionsOf(t) {
				if machine, r, err := b.node.Replica(p); err == nil && r.Status().Leading {
					copies[p.Shard] = copyState{CopyProgress: machine.CopyProgress()}
				}
			}
		}
		all = append(all, describeMirror(v, name, copies, reports))
	}
	return all
}

// copyState is what a partition says of its copy, or why it does not.
type copyState struct {
	partition.CopyProgress
	err error
}

func (b *core) mirrorStatus(ctx context.Context, v *meta.View, name string) (*MirrorStatus, error) {
	m, err := v.Mirror(name)
	topics := v.MirroredTopics(name)
	if err != nil && len(topics) == 0 {
		return nil, err
	}
	var reports []*node.MirrorReport
	if m != nil {
		brief, cancel := context.WithTimeout(ctx, statesTimeout)
		defer cancel()
		reports = b.node.MirrorReports(brief, m.Ref())
	}
	var shards []shard.ID
	for _, t := range topics {
		shards = append(shards, t.Partitions...)
	}
	ctx, cancel := context.WithTimeout(ctx, statesTimeout)
	defer cancel()
	states := make([]copyState, len(shards))
	_ = fanout.Each(ctx, shards, func(ctx context.Context, i int, id shard.ID) error {
		progress, err := partition.TellCopy.Call(ctx, b.router, id, &shard.None{})
		if states[i].err = err; err == nil {
			states[i].CopyProgress = *progress
		}
		return nil
	})
	copies := make(map[shard.ID]copyState, len(shards))
	for i, id := range shards {
		copies[id] = states[i]
	}
	return describeMirror(v, name, copies, reports), nil
}

// byUrgency orders the states that a running mirror takes from its topics.
var byUrgency = []MirrorState{MirrorCaughtUp, MirrorCopying, MirrorConflict, MirrorRetrying, MirrorStopped}

func moreUrgent(a, b MirrorState) MirrorState {
	return byUrgency[max(slices.Index(byUrgency, a), slices.Index(byUrgency, b), 0)]
}

// describeMirror leaves out the partitions that are not in copies.
func describeMirror(v *meta.View, name string, copies map[shard.ID]copyState, reports []*node.MirrorReport) *MirrorStatus {
	m := cmp.Or(v.Mirrors[name], &meta.Mirror{})
	survey, copying := mergeReports(reports)
	if !m.Running() {
		survey = &node.MirrorSurvey{Contact: survey.Contact}
	}
	s := &MirrorStatus{Name: name, Created: m.Created, Brokers: m.Brokers, Cluster: m.Cluster, Pattern: m.Topics, Settings: m.Settings,
		Throttle: m.BytesPerSecond, State: MirrorCaughtUp, Cause: survey.Error, Contact: survey.Contact, NotCopied: survey.Skipped}

	topics := map[string]MirrorTopic{}
	for topic, cause := range survey.Failed {
		topics[topic] = MirrorTopic{Name: topic, State: MirrorRetrying, Cause: cause}
	}
	for topic, cause := range survey.Conflicts {
		topics[topic] = MirrorTopic{Name: topic, State: MirrorConflict, Cause: cause}
	}
	for _, topic := range m.Promoted {
		topics[topic] = MirrorTopic{Name: topic, State: MirrorPromoted}
	}
	for _, t := range v.MirroredTopics(name) {
		topics[t.Name] = describeMirrored(m, t, survey, copies, copying)
	}
	for _, topic := range slices.Sorted(maps.Keys(topics)) {
		t := topics[topic]
		s.Topics, s.State = append(s.Topics, t), moreUrgent(s.State, t.State)
		s.add(t.MirrorProgress)
		for _, p := range t.Partitions {
			if p.Contact.After(s.Contact) {
				s.Contact = p.Contact
			}
		}
	}
	switch {
	case v.Mirrors[name] == nil:
		s.State = MirrorDeleted
	case m.Finished:
		s.State = MirrorPromoted
	case m.Paused:
		s.State = MirrorPaused
	case s.Cause != "":
		s.State = moreUrgent(s.State, MirrorRetrying)
	case survey.At.IsZero():
		s.State = moreUrgent(s.State, MirrorCopying)
	}
	return s
}

// mergeReports returns the newest survey, and the newest report on each partition.
func mergeReports(reports []*node.MirrorReport) (*node.MirrorSurvey, map[shard.ID]node.CopyReport) {
	survey, copying := &node.MirrorSurvey{}, map[shard.ID]node.CopyReport{}
	for _, r := range reports {
		if r.Survey != nil && r.Survey.At.After(survey.At) {
			survey = r.Survey
		}
		for id, report := range r.Partitions {
			if !report.Contact.Before(copying[id].Contact) {
				copying[id] = report
			}
		}
	}
	return survey, copying
}

func describeMirrored(m *meta.Mirror, t *meta.Topic, survey *node.MirrorSurvey, copies map[shard.ID]copyState, copying map[shard.ID]node.CopyReport) MirrorTopic {
	topic := MirrorTopic{Name: t.Name, State: MirrorCaughtUp, Cause: survey.Failed[t.Name]}
	for i, id := range t.Partitions {
		state, listed := copies[id]
		if !listed {
			continue
		}
		report := copying[id]
		p := MirrorPartition{Index: int32(i), Next: state.Ends.Next, SourceEnd: -1, Contact: report.Contact, Cause: report.Error,
			MirrorProgress: MirrorProgress{Bytes: state.Bytes, BytesPerSecond: report.BytesPerSecond, gain: report.Gain}}
		switch {
		case state.err != nil:
			p.Cause = "the local partition does not answer: " + state.err.Error()
		case !report.Contact.IsZero():
			if !state.Begun {
				p.Next = report.Start
			}
			p.SourceEnd = max(report.Stable, p.Next)
		case state.Begun:
			p.SourceEnd = state.SourceEnd
		}
		if p.Lag = max(p.SourceEnd-p.Next, 0); p.Lag == 0 && state.Begun && !report.Contact.IsZero() {
			p.CaughtUp = report.Contact
		} else if topic.State = MirrorCopying; state.CurrentMs > 0 {
			p.CaughtUp = time.UnixMilli(state.CurrentMs)
		}
		p.unused = max(p.Lag, state.SourceEnd-p.Next)
		topic.Partitions, topic.Cause = append(topic.Partitions, p), cmp.Or(topic.Cause, p.Cause)
		topic.add(p.MirrorProgress)
	}
	switch mark := t.Mirrored; {
	case mark.Stopped != "":
		topic.State, topic.Cause = MirrorStopped, mark.Stopped+"; the copy is kept: promote it with "+forceOnly(t.Name)+", or delete the topic here to have it copied again"
	case mark.Mirror.ID != m.ID:
		topic.State, topic.Cause = MirrorStopped, "the mirror that copied it was deleted; promote it with --force, or create a mirror of its source to go on"
	case m.Paused:
		topic.State, topic.Cause = MirrorPaused, ""
	case survey.Missing[t.Name] != "":
		topic.State, topic.Cause = MirrorStopped, survey.Missing[t.Name]+"; the copy is kept: promote it with "+forceOnly(t.Name)+", or delete the topic here"
	case topic.Cause != "":
		topic.State = MirrorRetrying
	}
	return topic
}
