package rest

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/files/recordjson"
	"github.com/oncelog/oncelog/internal/protoconv"
)

const (
	receiveBytesMax = 4 << 10
	receiveExample  = `{"topic": "orders", "max": 10, "wait": "20s", "lease": "5m"}`
	settleBytesMax  = 16 << 20
	settleExample   = `{"accept": [...], "retry": [...], "reject": [...], "extend": [...], "release": [...]}, which are lists of receipts`
	leaseHeader     = "Oncelog-Lease-Ms"
	// releaseTimeout bounds giving back the jobs of a client that has gone.
	releaseTimeout = 5 * time.Second
)

// durationField reads a field such as "20s". It returns nil if that is absent.
func durationField(name string, text *string) (*time.Duration, error) {
	if text == nil {
		return nil, nil
	}
	d, err := settings.ParseDuration(*text)
	if err != nil {
		return nil, fault.New(fault.InvalidRequest, "%s: %v", name, err)
	}
	return &d, nil
}

func receiveJobs(b *broker.Broker, w http.ResponseWriter, r *http.Request) error {
	var body struct {
		Topic string  `json:"topic"`
		Max   *int32  `json:"max"`
		Wait  *string `json:"wait"`
		Lease *string `json:"lease"`
	}
	if err := readJSON(w, r, receiveBytesMax, &body, receiveExample); err != nil {
		return err
	}
	wait, waitErr := durationField("wait", body.Wait)
	lease, leaseErr := durationField("lease", body.Lease)
	req := broker.ReceiveRequest{Max: int(*cmp.Or(body.Max, new(int32(1)))), Wait: *cmp.Or(wait, new(time.Duration)), Lease: *cmp.Or(lease, new(time.Duration))}
	switch {
	case body.Topic == "":
		return fault.New(fault.InvalidRequest, `"topic" is needed; this route takes %s`, receiveExample)
	case req.Max < 1:
		return fault.New(fault.InvalidRequest, `"max" must be at least 1, not %d`, req.Max)
	case lease != nil && *lease == 0:
		return fault.New(fault.InvalidRequest, `"lease" cannot be zero: leave it out for the queue's own`)
	case waitErr != nil || leaseErr != nil:
		return cmp.Or(waitErr, leaseErr)
	}
	name := r.PathValue("name")
	jobs, err := b.Receive(r.Context(), broker.Queue{Name: name, Topic: body.Topic}, req)
	if err != nil {
		return err
	}
	w.Header().Set(leaseHeader, strconv.FormatInt(jobs.Lease.Milliseconds(), 10))
	stream, out := &recordStream{w: w}, []byte(nil)
	for i, j := range jobs.Jobs {
		// A receipt needs no escapes.
		out = recordjson.Append(out, &j.Record)
		out = fmt.Appendf(out[:len(out)-1], `,"attempt":%d,"receipt":"%s"}`+"\n", j.Attempt, j.Receipt)
		if len(out) >= writeBytes {
			if stream.write(out) != nil {
				release(r.Context(), b, name, jobs.Jobs[i+1:])
				return nil
			}
			out = out[:0]
		}
	}
	_ = stream.write(out) // A client that has gone cannot be told more.
	return nil
}

// release gives back jobs that were never sent. If that fails, their leases run out.
func release(ctx context.Context, b *broker.Broker, name string, jobs []broker.Job) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	settlements := make([]broker.Settlement, len(jobs))
	for i, j := range jobs {
		settlements[i] = broker.Settlement{Receipt: j.Receipt, Action: broker.GiveBack}
	}
	_, _ = b.Settle(ctx, name, settlements)
}

// settleAnswer is the answer to a settlement, whether or not some receipts failed.
type settleAnswer struct {
	Error   string          `json:"error,omitempty"`
	Settled int             `json:"settled"`
	Failed  []failedReceipt `json:"failed,omitempty"`
}

type failedReceipt struct {
	Receipt string     `json:"receipt"`
	Code    fault.Code `json:"code"`
	Error   string     `json:"error"`
}

func settleJobs(b *broker.Broker, w http.ResponseWriter, r *http.Request) error {
	settlements, err := readSettlements(w, r)
	if err != nil {
		return err
	}
	verdicts, err := b.Settle(r.Context(), r.PathValue("name"), settlements)
	if err != nil {
		return err
	}
	var answer settleAnswer
	for i, err := range verdicts {
		if err != nil {
			answer.Failed = append(answer.Failed, failedReceipt{settlements[i].Receipt, fault.CodeOf(err), err.Error()})
		}
	}
	answer.Settled = len(verdicts) - len(answer.Failed)
	if err := protoconv.SettleError(verdicts); err != nil {
		answer.Error = err.Error()
		writeErrorHeader(w, statusOf(err), err)
	}
	return writeJSON(w, answer)
}

func readSettlements(w http.ResponseWriter, r *http.Request) (settlements []broker.Settlement, err error) {
	var body struct {
		Accept  []string `json:"accept"`
		Retry   []string `json:"retry"`
		Reject  []string `json:"reject"`
		Extend  []string `json:"extend"`
		Release []string `json:"release"`
		After   *string  `json:"after"`
		Lease   *string  `json:"lease"`
		Reason  string   `json:"reason"`
	}
	if err := readJSON(w, r, settleBytesMax, &body, settleExample); err != nil {
		return nil, err
	}
	after, afterErr := durationField("after", body.After)
	lease, leaseErr := durationField("lease", body.Lease)
	if err := cmp.Or(afterErr, leaseErr); err != nil {
		return nil, err
	}
	given := false
	for _, list := range []struct {
		receipts []string
		broker.Settlement
	}{
		{body.Accept, broker.Settlement{Action: broker.Accept}},
		{body.Retry, broker.Settlement{Action: broker.Retry, Delay: after, Reason: body.Reason}},
		{body.Reject, broker.Settlement{Action: broker.Reject, Reason: body.Reason}},
		{body.Extend, broker.Settlement{Action: broker.Extend, Delay: lease}},
		{body.Release, broker.Settlement{Action: broker.GiveBack}},
	} {
		if given = given || list.receipts != nil; len(settlements)+len(list.receipts) > broker.SettlementsMax {
			return nil, fault.New(fault.RequestTooLarge, "a request may settle at most %d receipts", broker.SettlementsMax)
		}
		for _, list.Receipt = range list.receipts {
			settlements = append(settlements, list.Settlement)
		}
	}
	if !given {
		return nil, fault.New(fault.InvalidRequest, "there is nothing to settle; this route takes %s", settleExample)
	}
	return settlements, nil
}
