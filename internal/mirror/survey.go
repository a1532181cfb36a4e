package mirror

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/mirror/source"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/shard"
)

const (
	// Surveys take at most a quarter of the time, with a pause between these.
	surveyGapMin, surveyGapMax = 2 * time.Second, 30 * time.Second
	surveyTimeout              = 5 * time.Minute
	// topicsInChange is how many topics one change of the metadata creates.
	topicsInChange = 100
	// notCopiedMax bounds the list in a status.
	notCopiedMax = 1000
)

// keepSurveying follows the source whenever this node leads the metadata.
func (s *session) keepSurveying(ctx context.Context) {
	var last time.Duration
	for gap := time.Duration(0); retry.Sleep(ctx, gap) == nil; {
		m, err := s.node.View().MirrorOf(s.mirror.Ref())
		if gap = lookInterval; err != nil || !s.node.Leads(shard.MetaID) {
			s.dropOldSurvey(s.mirror.Ref())
			continue
		}
		began := time.Now()
		_, err = s.survey(ctx, s.origin, m)
		if gap = surveyGapMin; err == nil {
			took := time.Since(began) // One that is slow, as for creating topics, must not leave the positions stale.
			gap, last = min(max(3*min(took, last), surveyGapMin), surveyGapMax), took
		}
	}
}

// dropOldSurvey keeps a node whose clock is ahead from hiding the surveys of the one that makes them now.
func (r *Runner) dropOldSurvey(ref meta.MirrorRef) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if old := r.surveys[ref]; old != nil && time.Since(old.At) > surveyGapMax {
		delete(r.surveys, ref)
	}
}

func (r *Runner) keepSurvey(m *meta.Mirror, s *node.MirrorSurvey) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := cmp.Or(r.surveys[m.Ref()], &node.MirrorSurvey{})
	if s.Contact.IsZero() { // What was known still holds.
		s.Contact, s.Conflicts, s.Missing, s.Skipped = old.Contact, old.Conflicts, old.Missing, old.Skipped
	}
	switch r.surveys[m.Ref()] = s; {
	case s.Error != "" && old.Error == "":
		r.node.Log().Warn("a mirror cannot follow its source, and keeps trying", "mirror", m.Name, "error", s.Error)
	case s.Error == "" && old.Error != "":
		r.node.Log().Info("a mirror follows its source again", "mirror", m.Name)
	}
}

// surveying is one survey on its way.
type surveying struct {
	*Runner
	origin  *origin
	mirror  *meta.Mirror
	result  node.MirrorSurvey
	skipped []source.Skipped
}

// survey brings all but the records into line with the source, and keeps the result for the status.
func (r *Runner) survey(life context.Context, o *origin, m *meta.Mirror) (*node.MirrorSurvey, error) {
	ctx, cancel := context.WithTimeout(life, surveyTimeout)
	defer cancel()
	s := &surveying{Runner: r, origin: o, mirror: m}
	err := s.run(ctx)
	if s.result.At = time.Now(); err != nil {
		s.result.Error = err.Error()
	}
	for i, x := range s.skipped {
		if i == notCopiedMax {
			s.result.Skipped = append(s.result.Skipped, node.NotCopied{Kind: "more", Name: strconv.Itoa(len(s.skipped) - i), Reason: "The list is cut short here."})
			break
		}
		s.result.Skipped = append(s.result.Skipped, node.NotCopied(x))
	}
	if life.Err() == nil {
		r.keepSurvey(m, &s.result)
	}
	return &s.result, err
}

func (s *surveying) run(ctx context.Context) error {
	before, err := s.node.FreshView(ctx)
	if err != nil {
		return err
	}
	if s.mirror, err = before.MirrorOf(s.mirror.Ref()); err != nil {
		return err
	}
	topics, err := s.origin.list(ctx)
	if err != nil {
		return err
	}
	s.result.Contact = time.Now()
	// Rights come first, so that no record can be read here that a denial hides there.
	access, err := s.readAccess(ctx, topics)
	if err == nil {
		err = s.followAccess(ctx, access)
	}
	if err == nil {
		err = s.followTopics(ctx, before, topics)
	}
	if err != nil {
		return err
	}
	c := s.newPositions(s.origin, s.mirror, topics, before.Index)
	if err := c.read(ctx); err != nil {
		return err
	}
	err = cmp.Or(s.followGroupSettings(ctx, access, c.groups), c.store(ctx))
	s.skipped = append(s.skipped, c.skipped...)
	return err
}

// followTopics creates and changes the topics that differ from the source's. v is from before they were listed.
func (s *surveying) followTopics(ctx context.Context, v *meta.View, listed sourceTopics) error {
	m, result := s.mirror, &s.result
	result.Conflicts, result.Missing, result.Failed = map[string]string{}, map[string]string{}, map[string]string{}
	for _, t := range v.MirroredTopics(m.Name) {
		if v.Copying(t) && listed.named(t.Name) == nil {
			result.Missing[t.Name] = missing
		}
	}
	topics := listed.only(func(t *source.Topic) bool {
		if _, promoted := slices.BinarySearch(m.Promoted, t.Name); promoted {
			return false
		}
		local := v.Topics.Get(t.Name)
		if local == nil {
			return true
		}
		if err := v.Conflict(m, local); err != nil {
			result.Conflicts[t.Name] = err.Error()
			return false
		}
		return local.Mirrored.Stopped == "" || local.Mirrored.Mirror != m.Ref()
	})
	s.skipped = append(s.skipped, s.origin.Settings(ctx, topics)...)
	var changed []broker.SourceTopic
	for i := range topics {
		if t := &topics[i]; t.Err != nil {
			result.Failed[t.Name] = t.Err.Error()
		} else if differs(m, v.Topics.Get(t.Name), t) {
			changed = append(changed, broker.SourceTopic{Name: t.Name, ID: t.ID, Partitions: int32(len(t.Partitions)), Settings: t.Settings})
		}
	}
	for lot := range slices.Chunk(changed, topicsInChange) {
		errs, err := s.broker.MirrorTopics(ctx, m, lot)
		if err != nil {
			return err
		}
		for i, err := range errs {
			if err != nil {
				result.Failed[lot[i].Name] = err.Error()
			}
		}
	}
	return nil
}

func differs(m *meta.Mirror, local *meta.Topic, t *source.Topic) bool {
	return local == nil || local.Mirrored.Mirror != m.Ref() || t.ID != meta.UUID{} && t.ID != local.Mirrored.Source ||
		len(t.Partitions) > len(local.Partitions) || !maps.Equal(m.Followed(t.Settings), local.Mirrored.Settings)
}
