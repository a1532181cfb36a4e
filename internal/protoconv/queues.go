package protoconv

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/model/record"
)

// Millis returns so many milliseconds, or the nearest duration that there is.
func Millis(ms int64) time.Duration {
	const most = math.MaxInt64 / int64(time.Millisecond)
	return time.Duration(min(max(ms, -most), most)) * time.Millisecond
}

// FromJobs returns the answer to a receive.
func FromJobs(jobs *broker.Jobs) *oncelogv1.ReceiveJobsResponse {
	records := make([]record.Record, len(jobs.Jobs))
	for i := range records {
		records[i] = jobs.Jobs[i].Record
	}
	res := &oncelogv1.ReceiveJobsResponse{Jobs: make([]*oncelogv1.Job, len(records)), LeaseMs: jobs.Lease.Milliseconds()}
	for i, m := range FromRecords(records) {
		res.Jobs[i] = &oncelogv1.Job{Record: m, Attempt: int32(jobs.Jobs[i].Attempt), Receipt: jobs.Jobs[i].Receipt}
	}
	return res
}

// ToJobs undoes FromJobs.
func ToJobs(res *oncelogv1.ReceiveJobsResponse) *broker.Jobs {
	jobs := &broker.Jobs{Jobs: make([]broker.Job, len(res.Jobs)), Lease: Millis(res.LeaseMs)}
	for i, m := range res.Jobs {
		jobs.Jobs[i] = broker.Job{Record: ToRecord(m.GetRecord()), Attempt: int(m.GetAttempt()), Receipt: m.GetReceipt()}
	}
	return jobs
}

var actions = map[oncelogv1.JobAction]broker.Action{
	oncelogv1.JobAction_JOB_ACTION_ACCEPT:  broker.Accept,
	oncelogv1.JobAction_JOB_ACTION_RETRY:   broker.Retry,
	oncelogv1.JobAction_JOB_ACTION_REJECT:  broker.Reject,
	oncelogv1.JobAction_JOB_ACTION_EXTEND:  broker.Extend,
	oncelogv1.JobAction_JOB_ACTION_RELEASE: broker.GiveBack,
}

// FromSettlements returns the messages for settlements, in the same order. Neighbours that are alike share one.
func FromSettlements(settlements []broker.Settlement) (messages []*oncelogv1.Settlement) {
	var m *oncelogv1.Settlement
	for i, s := range settlements {
		if i == 0 || !alike(s, settlements[i-1]) {
			m = &oncelogv1.Settlement{Reason: strings.ToValidUTF8(s.Reason[:min(len(s.Reason), broker.ReasonBytesMax)], "")}
			for number, action := range actions {
				if action == s.Action {
					m.Action = number
				}
			}
			if s.Delay != nil {
				m.DelayMs = new(s.Delay.Milliseconds())
			}
			messages = append(messages, m)
		}
		m.Receipts = append(m.Receipts, s.Receipt)
	}
	return messages
}

func alike(a, b broker.Settlement) bool {
	return a.Action == b.Action && a.Reason == b.Reason && (a.Delay == b.Delay || a.Delay != nil && b.Delay != nil && *a.Delay == *b.Delay)
}

// ToSettlements undoes FromSettlements.
func ToSettlements(messages []*oncelogv1.Settlement) (settlements []broker.Settlement, err error) {
	for i, m := range messages {
		s := broker.Settlement{Action: actions[m.GetAction()], Reason: m.GetReason()}
		if s.Action == 0 {
			return nil, fault.New(fault.InvalidRequest, "settlement %d has no action, or an unknown one", i)
		}
		if len(settlements)+len(m.Receipts) > broker.SettlementsMax {
			return nil, fault.New(fault.RequestTooLarge, "a request may settle at most %d receipts", broker.SettlementsMax)
		}
		if m.DelayMs != nil {
			s.Delay = new(Millis(*m.DelayMs))
		}
		for _, s.Receipt = range m.Receipts {
			settlements = append(settlements, s)
		}
	}
	return settlements, nil
}

// FromQueue returns the message for a queue, without its settings.
func FromQueue(info *broker.QueueInfo) *oncelogv1.Queue {
	m := &oncelogv1.Queue{Name: Text(info.Name), Members: int32(info.Members), Counts: FromQueueCounts(info.QueueCounts)}
	for _, t := range info.Topics {
		topic := &oncelogv1.QueueTopic{Topic: t.Topic, Counts: FromQueueCounts(t.QueueCounts)}
		for _, p := range t.Partitions {
			out := &oncelogv1.QueuePartition{Partition: p.Partition.Index, Start: p.Start, End: p.End, Counts: FromQueueCounts(p.QueueCounts)}
			if p.Err != nil {
				out.Error = Text(p.Err.Error())
			}
			topic.Partitions = append(topic.Partitions, out)
		}
		m.Topics = append(m.Topics, topic)
	}
	return m
}

// ToQueue undoes FromQueue.
func ToQueue(m *oncelogv1.Queue) broker.QueueInfo {
	info := broker.QueueInfo{Name: m.GetName(), Members: int(m.GetMembers()), QueueCounts: toQueueCounts(m.GetCounts())}
	for _, t := range m.GetTopics() {
		topic := broker.QueueTopic{Topic: t.GetTopic(), QueueCounts: toQueueCounts(t.GetCounts())}
		for _, p := range t.GetPartitions() {
			out := broker.QueuePartition{Start: p.GetStart(), End: p.GetEnd(), QueueCounts: toQueueCounts(p.GetCounts())}
			if out.Partition.Topic, out.Partition.Index = topic.Topic, p.GetPartition(); p.GetError() != "" {
				out.Err = errors.New(p.Error)
			}
			topic.Partitions = append(topic.Partitions, out)
		}
		info.Topics = append(info.Topics, topic)
	}
	return info
}

// FromQueueCounts returns the message for c.
func FromQueueCounts(c broker.QueueCounts) *oncelogv1.QueueCounts {
	return &oncelogv1.QueueCounts{
		Waiting: c.Waiting, InFlight: c.InFlight, Retrying: c.Retrying, Dead: c.Dead, Missed: c.Missed, OldestMs: c.Oldest.Milliseconds(),
		Paused: Text(c.Paused), DeadLettersDue: c.DeadLettersDue, DeadLetterError: Text(c.DeadLetterError),
	}
}

func toQueueCounts(m *oncelogv1.QueueCounts) broker.QueueCounts {
	return broker.QueueCounts{
		Waiting: m.GetWaiting(), InFlight: m.GetInFlight(), Retrying: m.GetRetrying(), Dead: m.GetDead(), Missed: m.GetMissed(), Oldest: Millis(m.GetOldestMs()),
		Paused: m.GetPaused(), DeadLettersDue: m.GetDeadLettersDue(), DeadLetterError: m.GetDeadLetterError(),
	}
}

// FromQueueScope returns the message for in.
func FromQueueScope(in broker.QueueScope) *oncelogv1.QueueScope {
	return &oncelogv1.QueueScope{Name: in.Name, Topic: in.Topic, Partition: in.Partition}
}

// ToQueueScope undoes FromQueueScope.
func ToQueueScope(m *oncelogv1.QueueScope) broker.QueueScope {
	if m == nil {
		return broker.QueueScope{}
	}
	return broker.QueueScope{Name: m.Name, Topic: m.Topic, Partition: m.Partition}
}

// FromDeadPage returns the message for page.
func FromDeadPage(page *broker.DeadPage) *oncelogv1.ListDeadJobsResponse {
	res := &oncelogv1.ListDeadJobsResponse{Next: page.Next}
	for _, d := range page.Jobs {
		res.Jobs = append(res.Jobs, &oncelogv1.DeadJob{
			Topic: d.Topic, Record: FromRecords([]record.Record{d.Record})[0],
			Attempts: int32(d.Attempts), Cause: d.Cause, Copied: d.Copied, Reason: Text(d.Reason), Died: FromTime(d.Died),
		})
	}
	return res
}

// ToDeadPage undoes FromDeadPage.
func ToDeadPage(res *oncelogv1.ListDeadJobsResponse) *broker.DeadPage {
	page := &broker.DeadPage{Next: res.GetNext()}
	for _, m := range res.GetJobs() {
		page.Jobs = append(page.Jobs, broker.DeadJob{
			Topic: m.GetTopic(), Record: ToRecord(m.GetRecord()),
			Attempts: int(m.GetAttempts()), Cause: m.GetCause(), Copied: m.GetCopied(), Reason: m.GetReason(), Died: ToTime(m.GetDied()),
		})
	}
	return page
}

// refusalsNamed is how many refusals one error spells out.
const refusalsNamed = 10

// SettleError returns one error for the verdicts on a request's receipts, or nil if none was refused.
// It has the first refusal's code, and says what became of the other receipts.
func SettleError(verdicts []error) error {
	var code fault.Code
	var named []string
	refused := 0
	for _, err := range verdicts {
		if err == nil {
			continue
		}
		if refused++; refused <= refusalsNamed {
			code, named = cmp.Or(code, fault.CodeOf(err)), append(named, err.Error())
		}
	}
	if refused == 0 {
		return nil
	}
	if refused > refusalsNamed {
		named = append(named, fmt.Sprintf("and %d more", refused-refusalsNamed))
	}
	return fault.New(code, "%d receipt(s) failed, and %d succeeded: %s", refused, len(verdicts)-refused, strings.Join(named, "; "))
}
