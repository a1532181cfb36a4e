package broker

import (
	"context"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// visibleMirrors returns every mirror's status, as the caller may see it.
func (b *core) visibleMirrors(ctx context.Context, v *meta.View) ([]*MirrorStatus, error) {
	names := mirrorNames(v)
	all := make([]*MirrorStatus, len(names))
	return all, fanout.Each(ctx, names, func(ctx context.Context, i int, name string) (err error) {
		all[i], err = b.visibleMirror(ctx, v, name)
		return err
	})
}

// visibleMirror names only the topics that the caller may describe, unless they may manage mirrors. The totals stay whole.
func (b *core) visibleMirror(ctx context.Context, v *meta.View, name string) (*MirrorStatus, error) {
	s, err := b.mirrorStatus(ctx, v, name)
	if err != nil {
		return nil, err
	}
	if p, acls, err := b.caller(ctx); err == nil && (p == nil || acls.Allow(p, acl.Alter, acl.Cluster)) {
		return s, nil
	}
	listed := len(s.Topics)
	s.NotCopied = nil
	s.Topics = slices.DeleteFunc(s.Topics, func(t MirrorTopic) bool { return !b.MayDescribe(ctx, acl.Topic(t.Name)) })
	for _, text := range []*string{&s.Pattern, &s.Cause} {
		if *text != "" && len(s.Topics) < listed {
			*text = "(hidden, since it may name topics)"
		}
	}
	return s, nil
}

// Failing reports whether a mirror or a topic in this state needs attention.
func (s MirrorState) Failing() bool {
	return s == MirrorRetrying || s == MirrorStopped || s == MirrorConflict
}

// summarizeMirrors names one topic for each mirror that fails.
func (b *clusterOps) summarizeMirrors(ctx context.Context, s *Status) {
	all, err := b.visibleMirrors(ctx, b.View())
	if err != nil {
		s.problemf("the mirrors could not be listed: %v", err)
		return
	}
	s.Mirrors = all
	for _, m := range all {
		switch i := slices.IndexFunc(m.Topics, func(t MirrorTopic) bool { return t.State.Failing() }); {
		case m.Cause != "":
			s.problemf("mirror %q cannot follow its source: %s", m.Name, m.Cause)
		case i >= 0:
			s.problemf("mirror %q does not copy topic %q: %s", m.Name, m.Topics[i].Name, m.Topics[i].Cause)
		}
	}
}
