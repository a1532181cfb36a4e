package mirror

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/mirror/source"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// identifyTimeout is how long a new mirror's source has to answer.
const identifyTimeout = 20 * time.Second

// Runner runs a node's share of every mirror.
type Runner struct {
	node   *node.Node
	broker *broker.Broker
	// inFlight counts the bytes that are being fetched or stored, for all mirrors together.
	inFlight *semaphore.Weighted

	mu       sync.Mutex
	sessions map[meta.MirrorRef]*session
	surveys  map[meta.MirrorRef]*node.MirrorSurvey
}

// Start runs the mirrors that a node's metadata has, or comes to have, until the node closes.
func Start(n *node.Node, b *broker.Broker) {
	r := &Runner{node: n, broker: b, inFlight: semaphore.NewWeighted(inFlightBytesMax),
		sessions: map[meta.MirrorRef]*session{}, surveys: map[meta.MirrorRef]*node.MirrorSurvey{}}
	b.RunMirrorsWith(r)
	n.ReportMirrorsWith(r.report)
	n.Go(func() { r.run(acl.Trusted(n.Context())) })
}

func (r *Runner) run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	for {
		v := r.node.View()
		r.match(ctx, v, &running)
		select {
		case <-v.Superseded():
		case <-ctx.Done():
			return
		}
	}
}

// match gives each running mirror a session that has its present way to the source, and ends the others.
func (r *Runner) match(ctx context.Context, v *meta.View, running *sync.WaitGroup) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for ref, s := range r.sessions {
		m, err := v.MirrorOf(ref)
		if err != nil || !m.Running() || !slices.Equal(m.Brokers, s.mirror.Brokers) || !maps.Equal(m.Client, s.mirror.Client) {
			s.end()
			delete(r.sessions, ref)
		}
	}
	maps.DeleteFunc(r.surveys, func(ref meta.MirrorRef, _ *node.MirrorSurvey) bool { _, err := v.MirrorOf(ref); return err != nil })
	for _, m := range v.Mirrors {
		if m.Running() && r.sessions[m.Ref()] == nil {
			ctx, end := context.WithCancel(ctx)
			s := newSession(r, m, end)
			r.sessions[m.Ref()] = s
			running.Go(func() { s.run(ctx) })
		}
	}
}

func (r *Runner) report(ref meta.MirrorRef) node.MirrorReport {
	r.mu.Lock()
	defer r.mu.Unlock()
	report := node.MirrorReport{Survey: r.surveys[ref]}
	if s := r.sessions[ref]; s != nil {
		report.Partitions = s.reports()
	}
	return report
}

// Identify implements broker.MirrorRunner.
func (r *Runner) Identify(ctx context.Context, m *meta.Mirror) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, identifyTimeout)
	defer cancel()
	o, err := openOrigin(m)
	if err != nil {
		return "", err
	}
	defer o.Close()
	listing, err := o.Topics(ctx, o.chosen)
	return listing.ClusterID, err
}

// Follow implements broker.MirrorRunner.
func (r *Runner) Follow(ctx context.Context, m *meta.Mirror) (*node.MirrorSurvey, error) {
	o, err := openOrigin(m)
	if err != nil {
		return nil, err
	}
	defer o.Close()
	return r.survey(ctx, o, m)
}

// stop ends the copying of a topic for good, and keeps the copy.
func (r *Runner) stop(ctx context.Context, t *meta.Topic, cause string) error {
	r.node.Log().Error("a mirror has stopped copying a topic", "mirror", t.Mirrored.Mirror.Name, "topic", t.Name, "cause", cause)
	_, err := node.Change(ctx, r.node, meta.StopMirroring, &meta.StopRequest{Topic: t.ID, Cause: cause}, false)
	return err
}

// origin is a connection to a mirror's source.
type origin struct {
	*source.Source
	chosen  source.Selector
	cluster string
}

func openOrigin(m *meta.Mirror, more ...kgo.Opt) (*origin, error) {
	chosen, err := source.Select(m.Topics)
	if err != nil {
		return nil, err
	}
	src, err := source.Open(m.Brokers, m.Client, more...)
	if err != nil {
		return nil, err
	}
	return &origin{src, chosen, m.Cluster}, nil
}

// list returns the mirror's topics, unless another cluster has taken the source's address.
func (o *origin) list(ctx context.Context) (sourceTopics, error) {
	listing, err := o.Topics(ctx, o.chosen)
	if err == nil && listing.ClusterID != o.cluster {
		return nil, fault.New(fault.SourceRefused, "the source's address now leads to cluster %.100q, and the mirror copies cluster %.100q", listing.ClusterID, o.cluster)
	}
	return listing.Topics, err
}

// sourceTopics are in order of name.
type sourceTopics []source.Topic

func (ts sourceTopics) named(name string) *source.Topic {
	if i, ok := slices.BinarySearchFunc(ts, name, func(t source.Topic, name string) int { return strings.Compare(t.Name, name) }); ok {
		return &ts[i]
	}
	return nil
}

// only returns those that keep accepts. They share their partitions with ts.
func (ts sourceTopics) only(keep func(*source.Topic) bool) (kept sourceTopics) {
	for i := range ts {
		if keep(&ts[i]) {
			kept = append(kept, ts[i])
		}
	}
	return kept
}

// madeAnew reports whether the source's topic is not the one that a local topic is a copy of.
func madeAnew(local *meta.Topic, at *source.Topic) bool {
	var none meta.UUID
	return local.Mirrored.Source != none && at.ID != none && local.Mirrored.Source != at.ID
}

// missing is the cause for a topic that the source does not list.
const missing = "the source has deleted the topic, or its user may no longer describe it"
