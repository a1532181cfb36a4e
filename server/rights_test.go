package server_test

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/serve/rest"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/testkit/apitest"
	"github.com/oncelog/oncelog/oncelogtest"
	"github.com/oncelog/oncelog/server"
)

// Whatever a stranger must not learn of has "secret" in its name.
var resources = map[string]string{
	"topic": "topic secret-topic", "group": "group secret-group", "queue": "group secret-queue", "txn": "transactional-id secret-txn",
	"set": "id-set secret-set", "default-set": "id-set default", "cluster": "cluster",
}

// elsewhere are all rights on other resources, which must make no difference.
var elsewhere = []string{"all group secret", "all transactional-id secret", "all id-set secret", "read topic secret"}

type verdict string

const (
	noLogin verdict = "asked to log in"
	denied  verdict = "denied"
	served  verdict = "served"
	broken  verdict = "refused as malformed"
)

// rightsRig knows every operation that its server has.
type rightsRig struct {
	*secureRig
	versions  map[string]kmsg.ApiVersionsResponseApiKey
	streaming map[string]bool
	untried   map[string]bool
	mirrored  *server.Server
}

func newRightsRig(t *testing.T) *rightsRig {
	r := &rightsRig{
		secureRig: newSecureRig(t, server.Config{SyncNever: true}),
		versions:  map[string]kmsg.ApiVersionsResponseApiKey{}, streaming: map[string]bool{}, untried: map[string]bool{},
	}
	r.mirrored = oncelogtest.Start(t)
	c := r.kafka("root")
	defer c.Close()
	for _, api := range c.ask(&kmsg.ApiVersionsRequest{}).(*kmsg.ApiVersionsResponse).ApiKeys {
		name := "kafka " + kmsg.NameForKey(api.ApiKey)
		if api.ApiKey == kmsg.Produce.Int16() {
			api.MinVersion = 3 // Those below are only advertised.
		}
		r.versions[name], r.untried[name] = api, true
	}
	c.ask(&kmsg.InitProducerIDRequest{TransactionalID: new("secret-txn"), TransactionTimeoutMillis: 60000})
	for _, m := range apitest.Methods() {
		name := fmt.Sprintf("rpc %s/%s", m.Parent().Name(), m.Name())
		r.streaming[name], r.untried[name] = m.IsStreamingServer(), true
	}
	for _, route := range rest.Routes() {
		r.untried[route.Method+" "+route.Path] = true
	}
	// A mux cannot list its patterns, so those that are mounted by hand are found in the source.
	mounted := regexp.MustCompile(`mux\.Handle(?:Func)?\("([A-Z]+ /[^"]*)",`)
	for _, path := range slices.Concat(must(filepath.Glob("*.go")), must(filepath.Glob("../internal/*/*.go"))) {
		for _, m := range mounted.FindAllSubmatch(must(os.ReadFile(path)), -1) {
			r.untried[string(m[1])] = r.untried[string(m[1])] || !strings.HasSuffix(path, "_test.go")
		}
	}
	return r
}

// prepare brings back what an earlier operation deleted, and fills a request's names in.
func (r *rightsRig) prepare(request string) string {
	ctx := r.t.Context()
	if _, err := r.Store().Topic(ctx, "secret-topic"); err != nil {
		topic := must(r.Store().CreateTopic(ctx, "secret-topic", oncelog.TopicOptions{Settings: map[string]string{"cleanup.policy": "delete", "dedup.window.ms": "1h"}}))
		must(topic.Append(ctx, oncelog.Record{Key: []byte("k"), Value: []byte("v")}))
	}
	must(r.Store().IDSet(ctx, "secret-set"))
	must(must(r.Store().Topic(ctx, "secret-topic")).Queue(ctx, "secret-queue", oncelog.QueueSettings(map[string]string{"share.isolation.level": "read_uncommitted"})))
	if strings.Contains(request, "$RECEIPT") {
		request = strings.ReplaceAll(request, "$RECEIPT", r.receipt())
	}
	c := r.kafka("root")
	defer c.Close()
	commit := kmsg.NewPtrOffsetCommitRequest()
	commit.Version, commit.Group = 8, "secret-group"
	commit.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: "secret-topic", Partitions: make([]kmsg.OffsetCommitRequestTopicPartition, 1)}}
	c.ask(commit)
	metadata := c.ask(&kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: new("secret-topic")}}})
	records := batch.Build(nil, []record.Record{{Time: time.Now(), Value: []byte("v")}}, batch.Options{})
	return strings.NewReplacer(
		"$TID", string(must(json.Marshal(metadata.(*kmsg.MetadataResponse).Topics[0].TopicID))),
		"$MIRRORED", r.mirrored.KafkaAddr(),
		"$BATCH", `"`+base64.StdEncoding.EncodeToString(records)+`"`,
		"$T", "secret-topic", "$G", "secret-group", "$Q", "secret-queue", "$X", "secret-txn", "$S", "secret-set",
	).Replace(request)
}

// receipt leases a job.
func (r *rightsRig) receipt() string {
	r.send("root", http.MethodPost, "/v1/topics/secret-topic/records", `{"value":"v"}`)
	_, answer := r.send("root", http.MethodPost, "/v1/queues/secret-queue/receive", `{"topic":"secret-topic"}`)
	var job struct{ Receipt string }
	check(json.Unmarshal([]byte(answer), &job))
	return job.Receipt
}

// An attempt makes one operation's request as a user, and returns the verdict with the answer.
type attempt func(user, request string) (verdict, string)

var (
	kafkaDenial    = regexp.MustCompile(`"ErrorCode":(29|30|31|53)\b`)
	kafkaMalformed = regexp.MustCompile(`"ErrorCode":(-1|2|35|42|87)\b`)
)

func (r *rightsRig) kafkaAttempt(key, version int16) attempt {
	return func(user, request string) (verdict, string) {
		req := kmsg.RequestForKey(key)
		check(json.Unmarshal([]byte(request), req))
		req.SetVersion(version)
		c := r.kafka(user)
		defer c.Close()
		resp := c.ask(req)
		answer := string(must(json.Marshal(resp)))
		switch {
		case resp == nil && user == "":
			return noLogin, answer
		case kafkaDenial.MatchString(answer):
			return denied, answer
		case resp == nil || kafkaMalformed.MatchString(answer):
			return broken, answer
		}
		return served, answer
	}
}

func (r *rightsRig) httpAttempt(operation string) attempt {
	method, path, _ := strings.Cut(operation, " ")
	path = strings.NewReplacer("{topic}", "secret-topic", "cursors/{name}", "cursors/secret-group", "queues/{name}", "queues/secret-queue", "{set}", "secret-set",
		"pprof/{name}", "pprof/goroutine", "{$}", "", "{file...}", "index.html").Replace(path)
	if method == "rpc" {
		method, path = http.MethodPost, "/oncelog.v1."+path
	}
	return func(user, body string) (verdict, string) {
		target, contentType := path, "application/json"
		if method == http.MethodGet {
			target, body = path+body, ""
		} else if r.streaming[operation] {
			body, contentType = string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(body))))+body, "application/connect+json"
		}
		res, answer := r.send(user, method, target, body, "Content-Type", contentType)
		switch status := res.StatusCode; {
		case status == http.StatusUnauthorized || strings.Contains(answer, `"code":"unauthenticated"`):
			return noLogin, answer
		case status == http.StatusForbidden || strings.Contains(answer, `"code":"permission_denied"`):
			return denied, answer
		case status >= 500 || strings.Contains(answer, `"code":"invalid_argument"`) || status >= 400 && !strings.HasPrefix(operation, "rpc"):
			return broken, answer
		}
		return served, answer
	}
}

func TestRights(t *testing.T) {
	r := newRightsRig(t)
	for line := range strings.Lines(string(must(os.ReadFile("testdata/rights.txt")))) {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		row := strings.SplitN(line, "|", 3)
		operation, needs, request := strings.TrimSpace(row[0]), strings.TrimSpace(row[1]), strings.TrimSpace(row[2])
		r.untried[operation] = false
		attempts := []attempt{r.httpAttempt(operation)}
		if api, ok := r.versions[operation]; ok {
			attempts = []attempt{r.kafkaAttempt(api.ApiKey, api.MinVersion), r.kafkaAttempt(api.ApiKey, api.MaxVersion)}
		}
		for i, try := range attempts {
			t.Run(fmt.Sprint(operation, " ", i), func(t *testing.T) { r.checkRights(t, try, needs, request) })
		}
	}
	for operation, untried := range r.untried {
		if untried {
			t.Errorf("testdata/rights.txt lacks a line for %s", operation)
		}
	}
}

func (r *rightsRig) checkRights(t *testing.T, try attempt, needs, request string) {
	request = r.prepare(request)
	expect := func(user string, rights []string, want ...verdict) string {
		t.Helper()
		r.grant(slices.Concat(elsewhere, rights)...)
		got, answer := try(user, request)
		if !slices.Contains(want, got) {
			t.Errorf("user %q with the rights %q was %s, not %s: %.400s", user, rights, got, want[0], answer)
		}
		return answer
	}
	if needs == "open" {
		if answer := expect("", nil, served); strings.Contains(answer, "secret-") {
			t.Errorf("nobody was shown %.400s", answer)
		}
		return
	}
	expect("", nil, noLogin)
	needs, lists := strings.CutPrefix(needs, "lists: ")
	var rights []string
	for right := range strings.SplitSeq(needs, ", ") {
		if op, resource, ok := strings.Cut(right, " "); ok {
			rights = append(rights, op+" "+resources[resource])
		}
	}
	if lists || len(rights) == 0 {
		if answer := expect("ann", nil, served, denied); strings.Contains(answer, "secret-") {
			t.Errorf("a user without rights was shown %.400s", answer)
		}
	} else {
		expect("ann", nil, denied)
		for i := range rights {
			expect("ann", slices.Delete(slices.Clone(rights), i, i+1), denied)
		}
	}
	if answer := expect("ann", rights, served); lists && !strings.Contains(answer, "secret-") {
		t.Errorf("a user with the rights %q was shown only %.400s", rights, answer)
	}
}
