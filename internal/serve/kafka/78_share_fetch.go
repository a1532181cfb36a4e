package kafka

// ShareFetch, versions 1 and 2. It settles what the request acknowledges, and leases records of the session's
// partitions, which take turns. It answers as soon as it has any records, whatever the request's min bytes.

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/budget"
	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/queue"
)

const (
	batchOptimized = 0 // the mode that may pass the limit of records to finish a batch
	recordLimit    = 1

	// shareTurnsMax is how many partitions one reply takes records from. Their leases share a sync.
	shareTurnsMax = 16
	// shareBytesMin is the memory that a reply waits for while there is not enough for replyCopyBytesMax.
	shareBytesMin = 256 << 10
)

// shareFetch is one request and its results.
type shareFetch struct {
	*call
	req     *kmsg.ShareFetchRequest
	session *shareSession
	acks    shareAcks
	turns   []shareTurn // those that gave records or an error

	// memory is taken before any record is leased, since a reply cannot be dropped and made again.
	memory budget.Reservation
}

// shareTurn is what one partition gave.
type shareTurn struct {
	shareID
	at     broker.Partition
	leased queue.ReceiveReply
	err    error
}

func serveShareFetch(c *conn, h header, body []byte) error {
	req, call, err := c.begin(h, body)
	if err != nil {
		return err
	}
	f := &shareFetch{call: call, req: req.(*kmsg.ShareFetchRequest), memory: c.unread.Reservation()}
	defer f.memory.Release()
	refusal := f.run()
	if c.server.broker.CheckLogin(c.ctx) != nil {
		return errDone // As for Fetch.
	}
	resp := f.response(refusal)
	resp.ThrottleMillis = c.throttle.fetchedBytes(f.size())
	buf := getBuffer(copyBytes)
	defer buf.release()
	pieces := encodeShareFetch(&encoder{buf: buf.b}, h, resp)
	c.end(h)
	for _, piece := range pieces {
		if err := c.writeCounted(piece); err != nil {
			return err
		}
	}
	return c.answered(nil)
}

// run returns the refusal of the whole request.
func (f *shareFetch) run() error {
	req := f.req
	key, err := f.shareKeyOf(req.GroupID, req.MemberID)
	if err != nil {
		return err
	}
	f.acks.mayRenew = req.IsRenewAck
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			if len(p.AcknowledgementBatches) > 0 {
				f.acks.add(shareID{t.TopicID, p.Partition}, p.AcknowledgementBatches)
			}
		}
	}
	if err := f.findSession(key); err != nil {
		return err
	}
	if req.ShareSessionEpoch == finalEpoch {
		f.acks.settle(f.call, f.session)
		f.session.end(f.ctx)
		return nil
	}
	if err := f.session.update(req); err != nil {
		f.session.end(f.ctx)
		return err
	}
	if req.MaxRecords <= 0 || len(f.acks.partitions) == 0 || !f.acks.onlyAccept() {
		f.acks.settle(f.call, f.session)
		f.poll()
		return nil
	}

	// Accepting and leasing share a sync. A record whose lease had run out may then be leased
	// to the member again just before it is accepted, and must not be sent.
	var settling sync.WaitGroup
	settling.Go(func() { f.acks.settle(f.call, f.session) })
	f.poll()
	settling.Wait()
	for _, p := range f.acks.partitions {
		for i := range f.turns {
			if turn := &f.turns[i]; turn.shareID == p.shareID && p.err == nil {
				turn.leased.Ranges = unacknowledged(turn.leased.Ranges, p.acks)
			}
		}
	}
	return nil
}

func (f *shareFetch) findSession(key shareKey) (err error) {
	switch req := f.req; {
	case req.IsRenewAck && (req.MaxWaitMillis != 0 || req.MinBytes != 0 || req.MaxBytes != 0 || req.MaxRecords != 0):
		return fault.New(fault.InvalidRequest, "a ShareFetch that renews must ask for no records, no bytes and no wait")
	case req.ShareAcquireMode != batchOptimized && req.ShareAcquireMode != recordLimit:
		return fault.New(fault.InvalidRequest, "there is no acquire mode %d", req.ShareAcquireMode)
	case req.ShareSessionEpoch != firstEpoch:
		f.session, err = f.conn.server.shares.resume(key, req.ShareSessionEpoch)
		return err
	case len(f.acks.partitions) > 0:
		return fault.New(fault.InvalidRequest, "a request that opens a share session cannot acknowledge records")
	}
	if f.session, err = f.conn.openShareSession(key); err != nil {
		f.conn.in.finish()
		_ = f.conn.pause(f.conn.server.longPoll(f.req.MaxWaitMillis)) // Clients try again at once.
	}
	return err
}

// poll gives partitions their turns until one has records or an error, or the client's time is up.
func (f *shareFetch) poll() {
	if f.req.MaxRecords <= 0 {
		return
	}
	wait := f.conn.server.longPoll(f.req.MaxWaitMillis)
	if wait <= 0 || f.req.MinBytes <= 0 {
		for left := f.session.makeAllDue(); left > 0 && len(f.turns) == 0; {
			left -= max(f.round(f.ctx), 1)
		}
		return
	}
	ctx, cancel := context.WithTimeout(f.ctx, wait)
	defer cancel()
	var check <-chan time.Time
	if in := &f.conn.in; in.charged+in.decoded > 0 {
		ticker := time.NewTicker(contendedCheck)
		defer ticker.Stop()
		check = ticker.C
	}
	for {
		taken := f.round(ctx)
		if len(f.turns) > 0 || ctx.Err() != nil {
			return
		} else if taken > 0 {
			continue
		}
		select {
		case <-f.session.wake:
		case <-f.session.ended:
			return
		case <-ctx.Done():
			return
		case <-check:
			if f.conn.in.inTheWay() {
				return
			}
		}
	}
}

// round gives the next partitions their turns, side by side, and returns how many. ctx bounds only its wait for memory.
func (f *shareFetch) round(ctx context.Context) int {
	server := f.conn.server
	room := max(1, min(int(f.req.MaxBytes), server.cfg.FetchBytesMax, f.conn.throttle.fetchBytesMax()))
	// Each partition gives its first batch whatever its size, so all of those must fit the client's limit.
	view, count, worst := f.broker.View(), 0, 0
	fits := func(id shareID) bool {
		if t, err := view.TopicByID(id.topic); err == nil {
			worst += t.Settings.MaxMessageBytes
		}
		count++
		return count <= min(shareTurnsMax, int(f.req.MaxRecords)) && worst <= room
	}
	bytes := min(room, replyCopyBytesMax)
	if server.unread.Used() > server.cfg.InFlightBytesMax/8 || !f.memory.Fit(bytes) {
		if bytes = min(bytes, shareBytesMin); !f.memory.Fit(bytes) && f.memory.Await(ctx, bytes) != nil {
			return 0
		}
	}
	taken := f.session.take(fits)
	turns := make([]shareTurn, len(taken))
	// Once records are leased they must be sent or given back, so shutdown does not interrupt this.
	_ = fanout.Each(context.WithoutCancel(f.ctx), taken, func(ctx context.Context, i int, p *sharePartition) error {
		turn := &turns[i]
		turn.shareID = p.shareID
		turn.err = f.lease(ctx, turn, queue.ReceiveRequest{
			Owner: f.session.member, MaxRecords: (int(f.req.MaxRecords) + i) / len(taken), MaxBytes: max(1, bytes/len(taken)),
			Batches: true, WholeBatches: i == 0 && f.req.ShareAcquireMode == batchOptimized,
		})
		if !f.session.putBack(ctx, p, turn) {
			f.giveBack(ctx, turn)
		}
		return nil
	})
	for _, turn := range turns {
		if turn.err != nil || len(turn.leased.Ranges) > 0 {
			f.turns = append(f.turns, turn)
		}
	}
	if size := f.size(); size == 0 {
		f.memory.Release()
	} else {
		f.memory.Fit(size) // A first batch may be larger than what was reserved.
	}
	return len(taken)
}

// lease asks one partition for records. A member's first fetch starts its queue on the topic.
func (f *shareFetch) lease(ctx context.Context, turn *shareTurn, req queue.ReceiveRequest) (err error) {
	if turn.at, err = f.conn.sharePartition(turn.shareID); err != nil {
		return err
	}
	reply, err := f.broker.AcquireShare(ctx, f.session.group, turn.at, req)
	if errors.Is(err, fault.UnknownQueue) { // The member will hear of it at its next heartbeat, and join again.
		return fault.New(fault.UnknownTopic, "%v", err)
	} else if err == nil {
		turn.leased = *reply
	}
	return err
}

// giveBack undoes a lease that will not be sent. If that fails, the lease runs out.
func (f *shareFetch) giveBack(ctx context.Context, turn *shareTurn) {
	var acks []queue.Ack
	for _, r := range turn.leased.Ranges {
		acks = append(acks, queue.Ack{From: r.From, To: r.To, Action: queue.Return})
	}
	if turn.leased = (queue.ReceiveReply{}); len(acks) > 0 {
		_ = f.broker.AcknowledgeShare(ctx, f.session.group, turn.at, f.session.member, acks, 0)
	}
}

// size returns the bytes of the batches that have been leased.
func (f *shareFetch) size() (n int) {
	for i := range f.turns {
		n += len(f.turns[i].leased.Batches)
	}
	return n
}

// response lists the partitions that have records or an error, and those that the request names.
func (f *shareFetch) response(refusal error) *kmsg.ShareFetchResponse {
	resp := &kmsg.ShareFetchResponse{Version: f.req.Version, ErrorCode: errorCode(refusal), ErrorMessage: errorMessage(refusal)}
	if refusal != nil {
		return resp
	}
	resp.AcquisitionLockTimeoutMillis = f.session.leaseMillis()
	topics, places := map[[16]byte]int{}, map[shareID]int{}
	entry := func(id shareID) *kmsg.ShareFetchResponseTopicPartition {
		if _, ok := topics[id.topic]; !ok {
			topics[id.topic], resp.Topics = len(resp.Topics), append(resp.Topics, kmsg.ShareFetchResponseTopic{TopicID: id.topic})
		}
		t := &resp.Topics[topics[id.topic]]
		if _, ok := places[id]; !ok {
			nobody := kmsg.ShareFetchResponseTopicPartitionCurrentLeader{LeaderID: -1, LeaderEpoch: noEpoch}
			places[id], t.Partitions = len(t.Partitions), append(t.Partitions, kmsg.ShareFetchResponseTopicPartition{Partition: id.index, CurrentLeader: nobody})
		}
		return &t.Partitions[places[id]]
	}
	hints := leaderHints{conn: f.conn}
	failed := func(id shareID, err error) (int16, *string) {
		if node, epoch := hints.leaderOf(id, err); node >= 0 {
			entry(id).CurrentLeader = kmsg.ShareFetchResponseTopicPartitionCurrentLeader{LeaderID: node, LeaderEpoch: epoch}
		}
		return shareCode(err), errorMessage(err)
	}
	for _, t := range f.req.Topics {
		for _, p := range t.Partitions {
			entry(shareID{t.TopicID, p.Partition})
		}
	}
	for _, p := range f.acks.partitions {
		if out := entry(p.shareID); p.err != nil {
			out.AcknowledgeErrorCode, out.AcknowledgeErrorMessage = failed(p.shareID, p.err)
		}
	}
	for _, turn := range f.turns {
		out := entry(turn.shareID)
		out.ErrorCode, out.ErrorMessage = failed(turn.shareID, turn.err)
		for _, r := range turn.leased.Ranges {
			out.Records = turn.leased.Batches
			out.AcquiredRecords = append(out.AcquiredRecords, kmsg.ShareFetchResponseTopicPartitionAcquiredRecord{
				FirstOffset: r.From, LastOffset: r.To - 1, DeliveryCount: int16(min(r.Attempt, math.MaxInt16)),
			})
		}
	}
	for _, e := range hints.named {
		resp.NodeEndpoints = append(resp.NodeEndpoints, kmsg.ShareFetchResponseNodeEndpoint{NodeID: int32(e.node), Host: e.host, Port: e.port, Rack: e.rack})
	}
	return resp
}
