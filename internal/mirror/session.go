package mirror

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

const (
	// lookInterval is how often a session looks at which partitions its node leads.
	lookInterval = 500 * time.Millisecond
	// A partition that fails is tried again after a pause that doubles between these.
	pauseMin, pauseMax = 100 * time.Millisecond, 5 * time.Second
	// replyTimeout lets a large batch cross a slow link.
	replyTimeout = 30 * time.Second
)

// A session is a node's work for one mirror, for as long as its way to the source stays the same.
type session struct {
	*Runner
	mirror   *meta.Mirror // as it was at first
	origin   *origin
	end      context.CancelFunc
	wake     chan struct{}
	throttle throttle
	workers  sync.WaitGroup

	mu       sync.Mutex
	parts    map[shard.ID]*part
	fetchers map[int32]*fetcher // by the source's broker
	dials    map[int32]int      // how often each of those has been connected to
}

// A part is a partition that this node copies.
type part struct {
	broker.Partition
	machine *partition.Partition
	replica shard.Replica
	// at belongs to the part's fetcher while it is placed, and otherwise to the session.
	at position

	// The session's lock guards the rest.
	topic  *meta.Topic
	placed bool
	// failed says that a stretch was not stored, or that the session has dropped the part.
	failed bool
	// storing counts the stretches that have been proposed and not answered.
	storing, storingBytes int
	notBefore             time.Time
	pause                 retry.Backoff
	// stop is why the topic must be stopped, or empty.
	stop   string
	report node.CopyReport
	meter  meter
}

func newSession(r *Runner, m *meta.Mirror, end context.CancelFunc) *session {
	return &session{Runner: r, mirror: m, end: end, wake: make(chan struct{}, 1),
		parts: map[shard.ID]*part{}, fetchers: map[int32]*fetcher{}, dials: map[int32]int{}}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (s *session) run(ctx context.Context) {
	var err error
	s.origin, err = openOrigin(s.mirror, kgo.WithHooks(s), kgo.RequestTimeoutOverhead(replyTimeout), kgo.BrokerMaxReadBytes(batch.BytesMax+2*fetchBytesMax))
	if err != nil {
		s.keepSurvey(s.mirror, &node.MirrorSurvey{At: time.Now(), Error: err.Error()})
		return
	}
	defer s.origin.Close()
	defer s.workers.Wait()
	s.workers.Go(func() { s.keepSurveying(ctx) })
	ticker := time.NewTicker(lookInterval)
	defer ticker.Stop()
	for {
		v := s.node.View()
		s.place(ctx, s.look(v))
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-s.wake:
		case <-v.Superseded():
		}
		// Many changes in a row then share one look, and new partitions have had time to start.
		if retry.Sleep(ctx, pauseMin) != nil {
			return
		}
	}
}

// OnBrokerConnect implements kgo.HookBrokerConnect.
func (s *session) OnBrokerConnect(b kgo.BrokerMetadata, _ time.Duration, _ net.Conn, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dials[b.NodeID]++
}

// rate returns the mirror's present throttle.
func (s *session) rate() int64 {
	if m, err := s.node.View().MirrorOf(s.mirror.Ref()); err == nil {
		return m.BytesPerSecond
	}
	return s.mirror.BytesPerSecond
}

// look makes the parts those that this node should copy now, and returns the ones that are due to be placed.
func (s *session) look(v *meta.View) (due []*part) {
	led := s.led(v)
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, p := range s.parts {
		if now := led[id]; now == nil || now.machine != p.machine {
			p.failed = true
			delete(s.parts, id)
		}
	}
	now := time.Now()
	for id, found := range led {
		p := s.parts[id]
		if p == nil {
			p, s.parts[id] = found, found
		}
		if p.topic = found.topic; !p.report.Contact.IsZero() {
			progress := p.machine.CopyProgress()
			p.meter.sample(now, progress.Bytes, max(p.report.Stable-max(progress.Ends.Next, p.report.Start), 0))
		}
		if !p.placed && p.storing == 0 && !now.Before(p.notBefore) {
			due = append(due, p)
		}
	}
	return due
}

func (s *session) led(v *meta.View) map[shard.ID]*part {
	led := map[shard.ID]*part{}
	for _, t := range v.MirroredTopics(s.mirror.Name) {
		if !v.Copying(t) || t.Mirrored.Mirror != s.mirror.Ref() {
			continue
		}
		for _, p := range broker.PartitionsOf(t) {
			if !s.node.Leads(p.Shard) {
				continue
			}
			if machine, replica, err := s.node.Replica(p); err == nil && machine.Config().Mirror.Copying {
				led[p.Shard] = &part{Partition: p, machine: machine, replica: replica, topic: t, pause: retry.Backoff{Min: pauseMin, Max: pauseMax}}
			}
		}
	}
	return led
}

// giveBack returns a part to the session, which places it again after a pause. err may be nil.
func (s *session) giveBack(p *part, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p.placed, p.notBefore = false, time.Now().Add(p.pause.Next())
	if halt, ok := errors.AsType[stopCause](err); ok {
		p.stop, p.notBefore = string(halt), time.Time{}
	}
	if err != nil {
		p.report.Error = err.Error()
	}
	signal(s.wake)
}

// A stopCause says why a topic's copy can never go on.
type stopCause string

func (c stopCause) Error() string { return string(c) }

func stopf(format string, args ...any) error { return stopCause(fmt.Sprintf(format, args...)) }

func (s *session) reports() map[shard.ID]node.CopyReport {
	s.mu.Lock()
	defer s.mu.Unlock()
	reports := make(map[shard.ID]node.CopyReport, len(s.parts))
	for id, p := range s.parts {
		report := p.report
		report.BytesPerSecond, report.Gain = p.meter.bytesPerSecond, p.meter.gain
		reports[id] = report
	}
	return reports
}
