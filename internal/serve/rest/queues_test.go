package rest_test

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/oncelog/oncelog"
)

const receivePath, settlePath = "POST /v1/queues/q/receive", "POST /v1/queues/q/settle"

// receives checks the values and attempts of the jobs that a request gives, and returns their receipts as JSON.
func (s *site) receives(want, body string) (receipts []any) {
	s.t.Helper()
	var got []string
	for line := range strings.Lines(s.answers(200, "", receivePath, body)) {
		var job struct {
			Value, Receipt string
			Attempt        int
		}
		if err := json.Unmarshal([]byte(line), &job); err != nil {
			s.t.Fatal(err)
		}
		got, receipts = append(got, fmt.Sprint(job.Value, job.Attempt)), append(receipts, job.Receipt)
	}
	if strings.Join(got, " ") != want {
		s.t.Fatalf("%s gave %q, want %q", body, got, want)
	}
	return receipts
}

func newQueueSite(t *testing.T) *site {
	s := newSite(t, "t", oncelog.TopicOptions{})
	s.answers(200, "", "POST /v1/topics/t/records", `{"value":"a"} {"value":"b"} {"value":"c"} {"value":"d"} {"value":"e"}`)
	return s
}

func TestJobsAreReceivedAndSettled(t *testing.T) {
	s := newQueueSite(t)
	receipts := append(s.receives("a1", `{"topic":"t"}`), s.receives("b1 c1 d1 e1", `{"topic":"t","max":9,"lease":"5m"}`)...)
	s.receives("", `{"topic":"t","wait":"10ms"}`)
	s.answers(200, `{"settled":5}`, settlePath,
		fmt.Sprintf(`{"accept":[%q],"retry":[%q],"reject":[%q],"extend":[%q],"release":[%q],"after":"0s","lease":"1h","reason":"bad"}`, receipts...))
	s.receives("b2 e1", `{"topic":"t","max":9}`)
	if lease := s.open(receivePath, `{"topic":"t"}`).Header.Get("Oncelog-Lease-Ms"); lease != "30000" {
		t.Errorf("a lease lasts %q ms", lease)
	}
	s.answers(200, `"reason":"bad"`, "POST /oncelog.v1.QueueService/ListDeadJobs", `{"queue":{"name":"q"}}`, "Content-Type", "application/json")
}

func TestARefusedReceiptIsNamedAndTheOthersHold(t *testing.T) {
	s := newQueueSite(t)
	receipts := s.receives("a1 b1 c1", `{"topic":"t","max":3}`)
	s.answers(200, "", settlePath, fmt.Sprintf(`{"release":[%q]}`, receipts[0]))
	current := s.receives("a1", `{"topic":"t"}`)

	res := s.open(settlePath, fmt.Sprintf(`{"accept":[%q,%q,"nonsense"]}`, receipts[:2]...))
	data, _ := io.ReadAll(res.Body)
	var answer struct {
		Error   string
		Settled int
		Failed  []struct{ Receipt, Code string }
	}
	if err := json.Unmarshal(data, &answer); err != nil || res.StatusCode != 409 || res.Header.Get("Oncelog-Error") != "lease_lost" ||
		answer.Settled != 1 || len(answer.Failed) != 2 || answer.Failed[0].Receipt != receipts[0] || answer.Failed[1].Receipt != "nonsense" ||
		!strings.Contains(answer.Error, answer.Failed[0].Receipt) || !strings.Contains(answer.Error, "nonsense") {
		t.Fatalf("got %d %s", res.StatusCode, data)
	}
	res = s.open("POST /oncelog.v1.QueueService/SettleJobs",
		fmt.Sprintf(`{"name":"q","settlements":[{"action":"JOB_ACTION_ACCEPT","receipts":[%q,%q]}]}`, receipts[0], receipts[2]), "Content-Type", "application/json")
	if data, _ = io.ReadAll(res.Body); res.Header.Get("Oncelog-Error") != "lease_lost" || !strings.Contains(string(data), "1 succeeded") ||
		!strings.Contains(string(data), answer.Failed[0].Receipt) {
		t.Fatalf("over Connect, got %d %s", res.StatusCode, data)
	}
	s.answers(200, `{"settled":1}`, settlePath, fmt.Sprintf(`{"extend":[%q]}`, current...))
	if info, err := s.srv.Store().DescribeQueue(t.Context(), "q"); err != nil || info.InFlight != 1 || info.Waiting != 2 {
		t.Errorf("the queue is %+v, %v", info.QueueCounts, err)
	}
}

func TestBadRequestsToAQueueTakeNothing(t *testing.T) {
	s := newQueueSite(t)
	for body, want := range map[string]string{
		`{}`:                            `"topic" is needed`,
		`{"topic":"t","max":0}`:         "at least 1",
		`{"topic":"t","wait":5}`:        "/wait",
		`{"topic":"t","wait":"soon"}`:   "wait: ",
		`{"topic":"t","lease":"0"}`:     "lease",
		`{"topic":"t","lease":"1000d"}`: "lease",
		`{"topic":"t","limit":1}`:       "unknown field",
	} {
		s.answers(400, want, receivePath, body)
	}
	s.answers(404, "nowhere", receivePath, `{"topic":"nowhere"}`)
	receipt := s.receives("a1", `{"topic":"t"}`)
	for body, want := range map[string]string{
		`{"reason":"%s"}`:                 "nothing to settle",
		`{"accept":%q}`:                   "/accept",
		`{"ack":[%q]}`:                    "unknown field",
		`{"retry":[%q],"after":"a week"}`: "after: ",
	} {
		s.answers(400, want, settlePath, fmt.Sprintf(body, receipt...))
	}
	s.answers(200, `{"settled":0}`, settlePath, `{"accept":[]}`)
	s.answers(200, `{"settled":1}`, settlePath, fmt.Sprintf(`{"accept":[%q]}`, receipt...))
}
