package broker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// Promotion says what to promote, and how.
type Promotion struct {
	// Topics is a regular expression for whole names. Empty means all, which also ends the mirror.
	Topics string
	// Force opens the topics as they are, without contacting the source.
	Force bool
}

// Promoted is the result of a promotion.
type Promoted struct {
	// Topics are open for writing, in order of name. They include those that were promoted before.
	Topics []string
	// Warnings are sentences for the operator: the source is still being written to, has an open
	// transaction or active groups, or something was left behind.
	Warnings []string
}

// PromoteMirror waits until a mirror's topics have caught up, takes the groups' last positions, and opens
// the topics for writing at the source's end. They open all at once, so a call that fails or is cut
// short may be repeated. Meanwhile MirrorStatus shows what it waits for.
func (b *mirrorOps) PromoteMirror(ctx context.Context, name string, p Promotion) (*Promoted, error) {
	v, err := b.viewForMirrors(ctx, acl.Alter)
	if err != nil {
		return nil, err
	}
	ctx = acl.Trusted(ctx)
	if _, err := regexp.Compile(p.Topics); err != nil {
		return nil, fault.New(fault.InvalidRequest, "the topics are not a regular expression: %.300v", err)
	}
	pattern, err := regexp.Compile("^(?:" + cmp.Or(p.Topics, ".*") + ")$")
	if err != nil {
		return nil, fault.New(fault.InvalidRequest, "the topics are not a regular expression: %.300v", err)
	}
	m, err := v.Mirror(name)
	if err != nil && len(v.MirroredTopics(name)) == 0 {
		return nil, err
	}
	pr := &promoting{b: b, mirror: cmp.Or(m, &meta.Mirror{Name: name}), pattern: pattern, all: p.Topics == ""}
	switch pr.choose(v); {
	case len(pr.topics) == 0 && (pr.mirror.Finished || !pr.all && len(pr.promoted(v)) > 0): // It is a repeat.
	case p.Force:
		err = pr.force(ctx, v)
	default:
		err = pr.catchUp(ctx)
	}
	if err != nil {
		return nil, err
	}
	v = b.View()
	result := &Promoted{Topics: pr.promoted(v), Warnings: pr.warnings}
	var open []*meta.Topic
	for _, name := range result.Topics {
		if t := v.Topics.Get(name); t != nil {
			open = append(open, t)
		}
	}
	return result, b.node.AwaitConfigured(ctx, v, open...)
}

// promoting is one promotion on its way.
type promoting struct {
	b        *mirrorOps
	mirror   *meta.Mirror // has only a name if it was deleted
	pattern  *regexp.Regexp
	all      bool
	topics   []*meta.Topic
	warnings []string
}

func (pr *promoting) choose(v *meta.View) {
	pr.topics = slices.DeleteFunc(v.MirroredTopics(pr.mirror.Name), func(t *meta.Topic) bool { return !pr.pattern.MatchString(t.Name) })
}

// promoted returns the chosen topics, and those that the pattern matches and that are open already.
func (pr *promoting) promoted(v *meta.View) []string {
	names := topicNames(pr.topics)
	if m, err := v.MirrorOf(pr.mirror.Ref()); err == nil {
		names = append(names, m.Promoted...)
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return !pr.pattern.MatchString(name) })
}

func (pr *promoting) checkChosen() error {
	if len(pr.topics) == 0 && !pr.all {
		return fault.New(fault.NotFound, "mirror %q has no topic whose whole name matches that pattern", pr.mirror.Name)
	}
	return nil
}

func (pr *promoting) force(ctx context.Context, v *meta.View) error {
	status, err := pr.b.mirrorStatus(ctx, v, pr.mirror.Name)
	if err = cmp.Or(pr.checkChosen(), err); err != nil {
		return err
	}
	for _, t := range status.Topics {
		var unused int64
		for _, p := range t.Partitions {
			unused += p.unused
		}
		if unused > 0 && pr.pattern.MatchString(t.Name) {
			pr.warnings = append(pr.warnings, fmt.Sprintf("topic %q lacks at least %d of the source's offsets, which stay unused here", t.Name, unused))
		}
	}
	pr.warnings = append(pr.warnings, "the source was not asked: what it took after it last answered is missing, "+
		"its last transactions may be here in part, and groups may read again what they read since then")
	return pr.open(ctx)
}

func (pr *promoting) catchUp(ctx context.Context) error {
	m := pr.mirror
	switch {
	case m.ID == meta.UUID{} || m.Finished:
		return fault.New(fault.PolicyViolation, "mirror %q no longer copies, so its topics cannot catch up; create it again, or promote them as they are with --force", m.Name)
	case m.Paused:
		return fault.New(fault.PolicyViolation, "mirror %q is paused, so it cannot catch up; resume it, or promote what it has with --force", m.Name)
	}
	runner, err := pr.b.mirrorRunner()
	if err != nil {
		return err
	}
	survey, err := runner.Follow(ctx, m)
	if err != nil {
		return fmt.Errorf("nothing was promoted; if the source is gone for good, use --force: %w", err)
	}
	v := pr.b.View()
	pr.choose(v)
	if err := cmp.Or(pr.checkComplete(v, survey), pr.checkChosen()); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(survey.Conflicts)) {
		if pr.pattern.MatchString(name) {
			pr.warnings = append(pr.warnings, fmt.Sprintf("the source's topic %q was not copied: %s", name, survey.Conflicts[name]))
		}
	}
	pr.warnOfAccess(survey)
	warnings, err := runner.Finish(ctx, m, pr.topics, func() error { return pr.open(ctx) })
	pr.warnings = append(pr.warnings, warnings...)
	return err
}

// checkComplete refuses to go on if one of the chosen topics cannot catch up.
func (pr *promoting) checkComplete(v *meta.View, survey *node.MirrorSurvey) error {
	causes := map[string]string{}
	maps.Copy(causes, survey.Failed)
	maps.Copy(causes, survey.Missing)
	for _, t := range pr.topics {
		if !v.Copying(t) {
			causes[t.Name] = cmp.Or(t.Mirrored.Stopped, "its mirror has been paused or deleted")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(causes)) {
		if pr.pattern.MatchString(name) {
			return fmt.Errorf("nothing was promoted: %w", CannotCatchUp(name, causes[name]))
		}
	}
	return nil
}

// CannotCatchUp refuses a promotion for one topic. It offers --force for that one alone, since the others would lose their last records.
func CannotCatchUp(topic, cause string) error {
	return fault.New(fault.PolicyViolation, "topic %q cannot catch up: %s. Choose the others with --topics, or first take what has been copied of it with %s",
		topic, cause, forceOnly(topic))
}

func forceOnly(topic string) string { return "--force --topics '" + regexp.QuoteMeta(topic) + "'" }

// warnOfAccess repeats what will lock applications out, or send groups back to the start, since the status forgets it.
func (pr *promoting) warnOfAccess(survey *node.MirrorSurvey) {
	if i := slices.IndexFunc(survey.Skipped, func(s NotCopied) bool { return s.Kind == "acl" }); i >= 0 {
		s := survey.Skipped[i]
		pr.warnings = append(pr.warnings, fmt.Sprintf("the rights here differ from the source's. Not copied of its ACLs: %s. %s", s.Name, s.Reason))
	}
	if slices.ContainsFunc(survey.Skipped, func(s NotCopied) bool { return s.Kind == "group" && s.Name == "unlisted ones" }) {
		pr.warnings = append(pr.warnings, "the source lists only the groups that the mirror's user may describe, and any other has no positions here")
	}
}

func (pr *promoting) open(ctx context.Context) error {
	req := &meta.Promotion{Mirror: pr.mirror.Ref(), Finish: pr.all}
	for _, t := range pr.topics {
		req.Topics = append(req.Topics, meta.PromotedTopic{ID: t.ID, Partitions: len(t.Partitions)})
	}
	_, err := node.Change(ctx, pr.b.node, meta.PromoteTopics, req, false)
	return err
}
