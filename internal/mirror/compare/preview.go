package compare

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/mirror/source"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// Plan is what a new mirror would copy. Its topics are only those that would be, each with the settings that the copy would have.
type Plan struct {
	source.Plan
	// Continued has the topics of which a deleted mirror has left a copy.
	Continued map[string]bool
	// Bytes is the sum of the topics' sizes, or -1 if the source does not tell.
	Bytes    int64
	Warnings []string
}

// Preview makes the checks of creating a mirror, and reads what it would copy.
func Preview(ctx context.Context, b *broker.Broker, n broker.NewMirror) (*Plan, error) {
	m, err := b.CheckMirror(ctx, n)
	if err != nil {
		return nil, err
	}
	ctx = acl.Trusted(ctx)
	src, chosen, err := open(m)
	if err != nil {
		return nil, err
	}
	defer src.Close()
	found, err := src.Plan(ctx, chosen)
	if err != nil {
		return nil, err
	}
	p := &Plan{Plan: *found, Continued: map[string]bool{}}
	if len(p.Topics) == 0 {
		p.warnf("The source shows no topic to copy. The pattern must match whole names, and the source's user must have the right to describe them.")
	}
	p.narrowACLs(b.View().ScopeOf(m, source.Names(p.Topics)))
	p.tryTopics(ctx, b, m)
	p.dropRefused()
	if len(p.ACLs) > 0 && b.Authenticator() == nil {
		p.warnf("The source has ACLs, and this server runs without --auth, so they would be stored and not enforced.")
	}
	return p, p.checkRoom(ctx, b)
}

func open(m *meta.Mirror) (*source.Source, source.Selector, error) {
	chosen, err := source.Select(m.Topics)
	if err != nil {
		return nil, chosen, err
	}
	src, err := source.Open(m.Brokers, m.Client)
	return src, chosen, err
}

func (p *Plan) warnf(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

func (p *Plan) narrowACLs(scope *meta.ACLScope) {
	followed, refused := source.Narrow(scope, p.ACLs)
	p.ACLs, p.Skipped = followed, append(p.Skipped, refused...)
	if i := slices.IndexFunc(followed, func(r acl.Rule) bool { return scope.Opens(r) != "" }); i >= 0 {
		p.warnf("Some of the source's ACLs cover local topics too: one gives user %q a right to %q.", followed[i].User, scope.Opens(followed[i]))
	}
}

// tryTopics gives each topic the error that creating its copy would have.
func (p *Plan) tryTopics(ctx context.Context, b *broker.Broker, m *meta.Mirror) {
	v := b.View()
	var fresh []*source.Topic
	var requests []broker.NewTopic
	for i := range p.Topics {
		t := &p.Topics[i]
		t.Settings = m.SettingsFor(t.Name, t.Settings)
		switch local := v.Topics.Get(t.Name); {
		case t.Err != nil:
		case local != nil:
			t.Err = v.Conflict(m, local)
			p.Continued[t.Name] = t.Err == nil
		default:
			fresh = append(fresh, t)
			requests = append(requests, broker.NewTopic{Name: t.Name, Partitions: int32(len(t.Partitions)), Replicas: broker.Default, Settings: t.Settings})
		}
	}
	_, _, errs := b.CreateTopics(ctx, requests, true)
	for i, t := range fresh {
		t.Err = errs[i]
	}
}

// dropRefused moves the topics that have an error to Skipped, and takes out the positions in them.
func (p *Plan) dropRefused() {
	var refused []source.Skipped
	dropped := map[string]bool{}
	p.Topics = slices.DeleteFunc(p.Topics, func(t source.Topic) bool {
		for _, partition := range t.Partitions {
			t.Err = cmp.Or(t.Err, partition.Err)
		}
		if t.Err != nil {
			refused, dropped[t.Name] = append(refused, source.Skipped{Kind: "topic", Name: t.Name, Reason: t.Err.Error()}), true
		}
		return t.Err != nil
	})
	p.Skipped = append(refused, p.Skipped...)
	for i, g := range p.Groups {
		p.Groups[i].Positions = slices.DeleteFunc(g.Positions, func(at source.Position) bool { return dropped[at.Topic] })
	}
	p.Groups = slices.DeleteFunc(p.Groups, func(g source.Group) bool { return len(g.Positions) == 0 })
}

// Size returns how many offsets a topic spans, and its bytes or -1.
func Size(t *source.Topic) (offsets, bytes int64) {
	for _, p := range t.Partitions {
		if offsets += p.End - p.Start; p.Bytes < 0 || bytes < 0 {
			bytes = -1
		} else {
			bytes += p.Bytes
		}
	}
	return offsets, bytes
}

// Lag returns how many offsets lie past a group's positions.
func (p *Plan) Lag(g *source.Group) (lag int64) {
	for _, at := range g.Positions {
		i, ok := slices.BinarySearchFunc(p.Topics, at.Topic, func(t source.Topic, name string) int { return cmp.Compare(t.Name, name) })
		if ok && at.Partition >= 0 && int(at.Partition) < len(p.Topics[i].Partitions) {
			lag += max(p.Topics[i].Partitions[at.Partition].End-at.Offset, 0)
		}
	}
	return lag
}

func (p *Plan) checkRoom(ctx context.Context, b *broker.Broker) error {
	var fresh int64
	for i, t := range p.Topics {
		_, bytes := Size(&p.Topics[i])
		if bytes < 0 {
			p.Bytes = -1
			p.warnf("The source does not tell its topics' sizes. That needs the right to describe the cluster.")
			return nil
		}
		if p.Bytes += bytes; !p.Continued[t.Name] {
			fresh += bytes
		}
	}
	status, err := b.Status(ctx)
	if err != nil {
		return err
	}
	const automaticReplicas = 3
	nodes, replicas := max(len(status.Nodes), 1), b.Settings().DefaultReplicationFactor
	if replicas < 1 {
		replicas = automaticReplicas
	}
	share, room := fresh/int64(nodes)*int64(min(replicas, nodes)), status.Disk.FreeBytes
	if limit := status.Disk.LimitBytes; limit > 0 {
		room = min(room, max(limit-status.Disk.UsedBytes, 0))
	}
	if share > room && status.Disk.TotalBytes > 0 {
		p.warnf("The copy would take about %s on each node, and node %d has room for %s.", settings.FormatSize(share), b.NodeID(), settings.FormatSize(room))
	}
	return nil
}
