package kafka

import (
	"encoding/binary"
	"math"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/security/quota"
)

// throttle holds a connection to its client's quotas as in KIP-219: a reply leaves at once and
// says how long to wait, and the next request is left unread for that long.
type throttle struct {
	client quota.Client // of the current request
	active bool         // some quota was set when that request came
	// checked marks the kinds for which the connection has waited out what the client owed before it.
	checked  [quota.Kinds]bool
	produced int                       // the size of a Produce that has yet to be charged
	started  time.Time                 // when work on the request began or resumed; zero if it is not being timed
	until    atomic.Pointer[time.Time] // the end of the pause, or nil; read by whoever encodes a reply
}

// awaitQuota waits until the client may make the request whose prefix has been read. The frame
// is read afterwards, so a paused connection holds none of the memory for requests.
func (c *conn) awaitQuota(a *api, size int) error {
	t := &c.throttle
	if !t.active && !c.server.broker.HasQuotas() {
		return nil
	}
	if err := c.pause(t.left()); err != nil {
		return err
	}
	t.until.Store(nil)
	if t.client, t.active = (quota.Client{}), c.server.broker.HasQuotas() && !a.beforeLogin; !t.active {
		return nil
	}
	clientID, err := c.peekClientID(size)
	if err != nil {
		return err
	}
	t.client = c.server.broker.QuotaClient(c.ctx, clientID)
	owed := t.inherited(quota.Request)
	switch kmsg.Key(a.key) {
	case kmsg.Produce:
		if err := c.pause(max(owed, t.inherited(quota.Produce))); err != nil {
			return err
		}
		t.produced = size
		return nil
	case kmsg.Fetch, kmsg.ShareFetch:
		owed = max(owed, t.inherited(quota.Fetch))
	}
	c.settle() // The wait for earlier replies is not this request's time.
	return c.pause(owed)
}

// inherited returns what the client owes when the connection first uses a quota, or connecting again would end a pause.
func (t *throttle) inherited(kind quota.Kind) time.Duration {
	if t.checked[kind] {
		return 0
	}
	t.checked[kind] = true
	return t.client.Owed(kind)
}

// peekClientID returns as much of a request's client ID as tells it from any that a quota names.
// It leaves a malformed header for parseHeader to refuse.
func (c *conn) peekClientID(size int) (string, error) {
	const start = sizeBytes + headerBytesMin
	head, err := c.in.peek(start)
	if err != nil {
		return "", err
	}
	length := int(int16(binary.BigEndian.Uint16(head[start-2:])))
	if head, err = c.in.peek(start + max(0, min(length, size-headerBytesMin, quota.NameBytesMax+1))); err != nil {
		return "", err
	}
	return string(head[start:]), nil
}

// pause sends the replies that are owed, and reads nothing until d has passed. Shutdown ends it.
func (c *conn) pause(d time.Duration) error {
	if d <= 0 {
		return nil
	}
	until := time.Now().Add(d)
	c.settle()
	c.park(true)
	defer c.park(false)
	return c.answered(c.server.broker.Throttle(c.ctx, &c.throttle.client, time.Until(until)))
}

// startWork starts to time the request, and charges a Produce's bytes, which have all arrived.
func (t *throttle) startWork() {
	if !t.active {
		return
	}
	if t.produced > 0 {
		t.extend(t.client.ChargeBytes(quota.Produce, t.produced))
		t.produced = 0
	}
	if t.client.Rate(quota.Request) != 0 {
		t.started = time.Now()
	}
}

// stopWork charges the time since startWork. It may be called twice.
func (t *throttle) stopWork() {
	if t.active && !t.started.IsZero() {
		t.extend(t.client.ChargeTime(time.Since(t.started)))
		t.started = time.Time{}
	}
}

// fetchBytesMax keeps one reply to a burst of the quota, so that a consumer gets an even flow.
func (t *throttle) fetchBytesMax() int {
	if rate := t.client.Rate(quota.Fetch); rate != 0 {
		return int(min(rate*quota.Burst.Seconds(), math.MaxInt32))
	}
	return math.MaxInt32
}

// fetched charges the batches of a reply, and returns its throttle time.
func (t *throttle) fetched(reply []*fetchPartition) int32 {
	if !t.active {
		return 0
	}
	size := 0
	for _, p := range reply {
		if p.err == nil && p.span != nil {
			size += p.span.Len
		}
	}
	return t.fetchedBytes(size)
}

func (t *throttle) fetchedBytes(size int) int32 {
	if !t.active {
		return 0
	}
	t.extend(t.client.ChargeBytes(quota.Fetch, size))
	return t.millis()
}

// stamp charges the request's time, and gives its reply the throttle time.
func (t *throttle) stamp(resp kmsg.Response) kmsg.Response {
	if t.active {
		t.stopWork()
		if throttled, ok := resp.(kmsg.SetThrottleResponse); ok {
			throttled.SetThrottle(t.millis())
		}
	}
	return resp
}

func (t *throttle) extend(owed time.Duration) {
	if owed > t.left() {
		t.until.Store(new(time.Now().Add(owed)))
	}
}

func (t *throttle) left() time.Duration {
	if until := t.until.Load(); until != nil {
		return max(0, time.Until(*until))
	}
	return 0
}

// millis returns the throttle time for a reply that leaves now. Any goroutine may call it.
func (t *throttle) millis() int32 { return int32((t.left() + time.Millisecond - 1) / time.Millisecond) }
