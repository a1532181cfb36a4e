package server_test

import (
	"bufio"
	"crypto/pbkdf2"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/apiclient"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/security/auth"
	"github.com/oncelog/oncelog/server"
)

// setByKafka does what kafka-configs does, as root.
func (r *secureRig) setByKafka(user, password string, mechanisms ...auth.Mechanism) {
	r.t.Helper()
	req := new(kmsg.AlterUserSCRAMCredentialsRequest)
	for _, m := range mechanisms {
		salt := []byte(rand.Text())
		req.Upsertions = append(req.Upsertions, kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
			Name: user, Mechanism: int8(m), Iterations: 4096, Salt: salt, SaltedPassword: must(pbkdf2.Key(m.Hash, password, salt, 4096, m.Hash().Size())),
		})
	}
	c := r.kafka("root")
	defer c.Close()
	if resp, _ := c.ask(req).(*kmsg.AlterUserSCRAMCredentialsResponse); resp == nil || resp.Results[0].ErrorCode != 0 {
		r.t.Fatalf("setting the password gives %+v", resp)
	}
}

// admits lists the ways of logging in that take a password.
func (r *secureRig) admits(user, password string) string {
	var ways []string
	req := must(http.NewRequest("POST", r.URL()+"/oncelog.v1.TopicService/ListTopics", strings.NewReader("{}")))
	req.SetBasicAuth(user, password)
	if res, _ := exchange(r.http, req, "Content-Type", "application/json"); res.StatusCode == http.StatusOK {
		ways = append(ways, "HTTP")
	}
	credentials := scram.Auth{User: user, Pass: password}
	for _, m := range []sasl.Mechanism{plain.Auth{User: user, Pass: password}.AsMechanism(), credentials.AsSha256Mechanism(), credentials.AsSha512Mechanism()} {
		cl := must(kgo.NewClient(kgo.SeedBrokers(r.KafkaAddr()), kgo.SASL(m), kgo.RequestRetries(0)))
		if _, err := kmsg.NewPtrMetadataRequest().RequestWith(r.t.Context(), cl); err == nil {
			ways = append(ways, m.Name())
		}
		cl.Close()
	}
	return strings.Join(ways, " ")
}

func TestAPasswordSetByKafkasToolsEndsTheOldOneEverywhere(t *testing.T) {
	t.Parallel()
	r := newSecureRig(t, server.Config{})
	want := func(user, password, ways string) {
		t.Helper()
		if got := r.admits(user, password); got != ways {
			t.Errorf("%s logs in with %q by [%s], want [%s]", user, password, got, ways)
		}
	}
	const every = "HTTP PLAIN SCRAM-SHA-256 SCRAM-SHA-512"
	want("ann", passwordOf("ann"), every)
	r.setByKafka("ann", "second", auth.SHA512)
	want("ann", passwordOf("ann"), "")
	want("ann", "second", "HTTP PLAIN SCRAM-SHA-512")
	r.setByKafka("ann", "second", auth.SHA256)
	want("ann", "second", every)

	r.setByKafka("root", "own", auth.SHA256, auth.SHA512) // It ends its own login, and is still answered.
	want("root", "own", every)
	want("root", passwordOf("root"), "")
}

// follow opens a stream of a topic's new records, as ann or with a session's cookie.
func (r *secureRig) follow(topic string, session *http.Cookie) *bufio.Reader {
	r.t.Helper()
	req := must(http.NewRequestWithContext(r.t.Context(), "GET", r.URL()+"/v1/topics/"+topic+"/records?follow=true&from=latest", nil))
	if session != nil {
		req.AddCookie(session)
	} else {
		req.SetBasicAuth("ann", passwordOf("ann"))
	}
	res := must(r.http.Do(req))
	r.t.Cleanup(func() { res.Body.Close() })
	if res.StatusCode != http.StatusOK {
		r.t.Fatalf("following gives %s", res.Status)
	}
	return bufio.NewReader(res.Body)
}

func (r *secureRig) appendTo(topic string) {
	r.t.Helper()
	if res, body := r.send("root", "POST", "/v1/topics/"+topic+"/records", `{"value":"secret"}`, "Content-Type", "application/json"); res.StatusCode != http.StatusOK {
		r.t.Fatalf("appending gives %s %s", res.Status, body)
	}
}

// wantEnded wants a stream to give a refusal next, and nothing after it.
func wantEnded(t *testing.T, stream *bufio.Reader) {
	t.Helper()
	line, err := stream.ReadString('\n')
	if !strings.Contains(line, "login has ended") && !strings.Contains(line, "lacks the right") {
		t.Fatalf("the stream gives %q, %v", line, err)
	}
	if rest, _ := io.ReadAll(stream); len(rest) > 0 {
		t.Errorf("after the refusal the stream gives %q", rest)
	}
}

// parkFetch returns, once ann's fetch has been taken up, the channel on which its answer arrives.
func (r *secureRig) parkFetch(topic string, offset int64) <-chan kmsg.Response {
	c, answer := r.kafka("ann"), make(chan kmsg.Response, 1)
	r.t.Cleanup(func() { c.Close() })
	received := func() string {
		_, metrics := r.send("root", "GET", "/metrics", "")
		return regexp.MustCompile(`\noncelog_kafka_received_bytes_total .*`).FindString(metrics)
	}
	before := received()
	go func() {
		answer <- c.ask(&kmsg.FetchRequest{Version: 4, ReplicaID: -1, MaxWaitMillis: 500_000, MinBytes: 1, MaxBytes: 1 << 20, Topics: []kmsg.FetchRequestTopic{
			{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{{FetchOffset: offset, PartitionMaxBytes: 1 << 20}}},
		}})
	}()
	soon(r.t, "the fetch has arrived", func() bool { return received() != before })
	return answer
}

func TestLosingAccessEndsWhatIsOpen(t *testing.T) {
	t.Parallel()
	put := func(r *secureRig) {
		must(r.access.PutUser(r.t.Context(), &oncelogv1.PutUserRequest{Name: "ann", Password: []byte("new")}))
	}
	for name, c := range map[string]struct {
		revoke    func(*secureRig)
		loginEnds bool
	}{
		"a new password":          {put, true},
		"a new password by Kafka": {func(r *secureRig) { r.setByKafka("ann", "new", auth.SHA512) }, true},
		"a removed ACL":           {func(r *secureRig) { r.grant() }, false},
		"a deleted user, added again": {func(r *secureRig) {
			must(r.access.DeleteUser(r.t.Context(), &oncelogv1.DeleteUserRequest{Name: "ann"}))
			put(r)
			r.grant("read topic t")
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newSecureRig(t, server.Config{})
			r.appendTo("t")
			r.grant("read topic t", "read group g")
			stream, idle, fetched := r.follow("t", nil), r.kafka("ann"), r.parkFetch("t", 1)
			defer idle.Close()
			conn := must(apiclient.New(apiclient.Config{Addresses: r.URL(), User: "ann", Password: passwordOf("ann")}))
			defer conn.Close()
			rpc := must(apiclient.Stub(conn, oncelogv1connect.NewRecordServiceClient).Read(t.Context(), &oncelogv1.ReadRequest{Topic: "t", From: "latest", Follow: true}))
			defer rpc.Close()
			if !rpc.Receive() {
				t.Fatal(rpc.Err())
			}

			polled := make(chan string, 1)
			go func() {
				res, _ := r.send("ann", "GET", "/v1/cursors/g/records?topic=t&from=1&wait=60s", "")
				polled <- res.Status
			}()

			c.revoke(r) // No record follows, so only the change can end them.
			wantEnded(t, stream)
			if status := <-polled; !strings.HasPrefix(status, "401") && !strings.HasPrefix(status, "403") {
				t.Errorf("a cursor's long poll gives %s", status)
			}
			if rpc.Receive() || rpc.Err() == nil {
				t.Errorf("the RPC gives %v, %v", rpc.Msg(), rpc.Err())
			}
			resp, _ := (<-fetched).(*kmsg.FetchResponse)
			if !c.loginEnds {
				if resp == nil || resp.Topics[0].Partitions[0].ErrorCode != 29 || idle.ask(&kmsg.MetadataRequest{Version: 4}) == nil {
					t.Errorf("want a refused fetch on a connection that stays open, got %+v", resp)
				}
			} else if _, err := idle.Read(make([]byte, 1)); resp != nil || errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("the fetch gives %+v, and an idle connection %v", resp, err)
			}
		})
	}
}

func TestLoggingOutEndsOnlyThatSessionsStreams(t *testing.T) {
	t.Parallel()
	r := newSecureRig(t, server.Config{})
	r.appendTo("t")
	r.grant("read topic t")
	logIn := func() *http.Cookie {
		res, _ := r.send("", "POST", "/v1/login", fmt.Sprintf(`{"user":"ann","password":%q}`, passwordOf("ann")))
		return res.Cookies()[0]
	}
	session := logIn()
	closed, other := r.follow("t", session), r.follow("t", logIn())
	r.send("", "POST", "/v1/logout", "", "Cookie", session.Name+"="+session.Value)
	wantEnded(t, closed)
	must(r.access.AddACLs(t.Context(), &oncelogv1.AddACLsRequest{Acls: []*oncelogv1.ACL{{User: "ann", Operation: "read", ResourceType: "topic", Resource: "u"}}}))
	r.appendTo("t")
	if line, err := other.ReadString('\n'); !strings.Contains(line, "secret") {
		t.Errorf("the other session's stream gives %q, %v", line, err)
	}
}

func TestADeletedUserGetsNoFurtherRecordFromAnyNode(t *testing.T) {
	t.Parallel()
	nodes, ctx := foundCluster(t, 3, func(cfg *server.Config) { cfg.Auth, cfg.Insecure = true, true }), t.Context()
	nodes[0].stop()
	for _, u := range testUsers() {
		check(auth.AddToSeed(vfs.OS(), nodes[0].dir, u))
	}
	nodes[0].start().await()
	var rigs []*secureRig
	for _, n := range nodes {
		r := &secureRig{Server: n.Server, t: t, http: &http.Client{Transport: new(http.Transport), Timeout: patience}}
		soon(t, "ann can log in", func() bool {
			_, body := r.send("ann", "GET", "/v1/login", "")
			return strings.Contains(body, "ann")
		})
		rigs = append(rigs, r)
	}
	root := must(apiclient.New(apiclient.Config{Addresses: nodes[0].URL(), User: "root", Password: passwordOf("root")}))
	defer root.Close()
	first := rigs[0]
	first.access = apiclient.Stub(root, oncelogv1connect.NewAccessServiceClient)
	first.appendTo("t")
	first.grant("read topic t")
	var streams []*bufio.Reader
	for _, r := range rigs {
		streams = append(streams, r.follow("t", nil))
	}
	must(first.access.DeleteUser(ctx, &oncelogv1.DeleteUserRequest{Name: "ann"}))
	first.appendTo("t")
	for _, stream := range streams {
		wantEnded(t, stream)
	}
}

func TestNoListingNamesAHiddenTopic(t *testing.T) {
	t.Parallel()
	r := newSecureRig(t, server.Config{})
	r.appendTo("shown")
	r.appendTo("payroll")
	consumer := must(kgo.NewClient(kgo.SeedBrokers(r.KafkaAddr()), kgo.SASL(plain.Auth{User: "root", Pass: passwordOf("root")}.AsMechanism()),
		kgo.ConsumerGroup("g"), kgo.ConsumeTopics("shown", "payroll")))
	defer consumer.Close()
	for n := 0; n < 2; {
		fetches := consumer.PollFetches(t.Context())
		check(fetches.Err())
		n += fetches.NumRecords()
	}
	check(consumer.CommitUncommittedOffsets(t.Context()))
	r.grant("describe topic shown", "describe group g", "describe cluster")

	for _, user := range []string{"root", "ann"} {
		c := r.kafka(user)
		defer c.Close()
		groups := c.ask(&kmsg.DescribeGroupsRequest{Groups: []string{"g"}}).(*kmsg.DescribeGroupsResponse)
		member := groups.Groups[0].Members[0]
		check(errors.Join(new(kmsg.ConsumerMemberMetadata).ReadFrom(member.ProtocolMetadata), new(kmsg.ConsumerMemberAssignment).ReadFrom(member.MemberAssignment)))
		answers := map[string]string{
			"the subscription": string(member.ProtocolMetadata), "the assignment": string(member.MemberAssignment),
			"DescribeLogDirs": string(c.ask(&kmsg.DescribeLogDirsRequest{Version: 1}).AppendTo(nil)),
		}
		_, answers["/metrics"] = r.send(user, "GET", "/metrics", "")
		for method, body := range map[string]string{
			"CursorService/ListCursors": "{}", "CursorService/DescribeCursor": `{"name":"g"}`, "ClusterService/GetCluster": `{"allShards":true}`,
			"StatusService/GetStatus": "{}", "TopicService/ListTopics": "{}", "ConsoleService/GetOverview": "{}", "ConsoleService/GetTopology": "{}",
		} {
			_, answers[method] = r.send(user, "POST", "/oncelog.v1."+method, body, "Content-Type", "application/json")
		}
		for what, answer := range answers {
			if !strings.Contains(answer, "shown") || strings.Contains(answer, "payroll") != (user == "root") {
				t.Errorf("%s gives %s %.500q", what, user, answer)
			}
		}
	}
}

func TestADescriptionDoesNotNameAHiddenCursor(t *testing.T) {
	t.Parallel()
	r := newSecureRig(t, server.Config{Settings: map[string]string{"retention.cursors": "wait"}})
	r.appendTo("t")
	r.appendTo("t")
	if res, body := r.send("root", "POST", "/v1/cursors/payroll/ack", `{"topic":"t","offsets":[0]}`, "Content-Type", "application/json"); res.StatusCode != http.StatusOK {
		t.Fatalf("acknowledging gives %s %s", res.Status, body)
	}
	r.grant("describe topic t", "describe cluster")
	for method, body := range map[string]string{"ConsoleService/GetTimeline": `{"topic":"t"}`, "StatusService/GetStatus": "{}"} {
		for user, want := range map[string]string{"root": "payroll", "ann": "(hidden)"} {
			if _, answer := r.send(user, "POST", "/oncelog.v1."+method, body, "Content-Type", "application/json"); !strings.Contains(answer, want) {
				t.Errorf("%s gives %s %.500s, want %s", method, user, answer, want)
			}
		}
	}
}
