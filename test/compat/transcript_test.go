package compat

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

var update = flag.Bool("update", false, "rewrite testdata/protocol from Apache Kafka's answers")

// A protocolCase sends raw requests and notes the answers. Each broker must
// give the answers in testdata/protocol/NAME.txt, which are Apache Kafka's.
type protocolCase struct {
	name string
	run  func(*session)
}

// protocolCases lists the cases. Each has a transcript of its name in testdata/protocol.
var protocolCases = []protocolCase{
	{"create-topics", caseCreateTopics},
	{"delete-topics", caseDeleteTopics},
	{"create-partitions", caseCreatePartitions},
	{"configs", caseConfigs},
	{"stock-settings", caseStockSettings},
	{"live-settings", caseLiveSettings},
	{"decompressed-size", caseDecompressedSize},
	{"client-quotas", caseClientQuotas},
	{"log-dirs", caseLogDirs},
	{"fetch", caseFetch},
	{"fetch-waiting", caseFetchWaiting},
	{"fetch-sessions", caseFetchSessions},
	{"fetch-session-turns", caseFetchSessionTurns},
	{"leader-epochs", caseLeaderEpochs},
	{"list-offsets", caseListOffsets},
	{"delete-records", caseDeleteRecords},
	{"retention", caseRetention},
	{"compaction", caseCompaction},
	{"group-versions", caseGroupVersions},
	{"group-rebalance", caseGroupRebalance},
	{"group-refusals", caseGroupRefusals},
	{"group-timeouts", caseGroupTimeouts},
	{"group-static-members", caseGroupStaticMembers},
	{"consumer-versions", caseConsumerVersions},
	{"consumer-hand-over", caseConsumerHandOver},
	{"consumer-refusals", caseConsumerRefusals},
	{"consumer-static-members", caseConsumerStaticMembers},
	{"consumer-subscriptions", caseConsumerSubscriptions},
	{"consumer-offsets", caseConsumerOffsets},
	{"consumer-migration", caseConsumerMigration},
	{"consumer-settings", caseConsumerSettings},
	{"share-members", caseShareMembers},
	{"share-refusals", caseShareRefusals},
	{"share-acknowledgements", caseShareAcknowledgements},
	{"share-sessions", caseShareSessions},
	{"share-limits", caseShareLimits},
	{"share-leases", caseShareLeases},
	{"share-transactions", caseShareTransactions},
	{"share-offsets", caseShareOffsets},
	{"share-settings", caseShareSettings},
	{"share-dead-letters", caseShareDeadLetters},
	{"offsets", caseOffsets},
	{"offset-delete", caseOffsetDelete},
	{"list-groups", caseListGroups},
	{"produce", caseProduce},
	{"produce-bad-batches", caseProduceBadBatches},
	{"record-errors", caseRecordErrors},
	{"produce-codecs", caseProduceCodecs},
	{"produce-times", caseProduceTimes},
	{"produce-by-id", caseProduceByID},
	{"idempotence", caseIdempotence},
	{"txn-visibility", caseTxnVisibility},
	{"txn-states", caseTxnStates},
	{"txn-fencing", caseTxnFencing},
	{"txn-timeout", caseTxnTimeout},
	{"txn-offsets", caseTxnOffsets},
	{"txn-admin", caseTxnAdmin},
	{"txn-v2", caseTxnV2},
	{"txn-v2-offsets", caseTxnV2Offsets},
	{"txn-v2-timeout", caseTxnV2Timeout},
	{"api-versions", caseAPIVersions},
	{"bad-frames", caseBadFrames},
	{"pipelining", casePipelining},
	{"metadata", caseMetadata},
	{"describe-cluster", caseDescribeCluster},
	{"describe-topic-partitions", caseDescribeTopicPartitions},
	{"list-config-resources", caseListConfigResources},
	{"describe-quorum", caseDescribeQuorum},
	{"features", caseFeatures},
	{"alter-replica-log-dirs", caseAlterReplicaLogDirs},
	{"find-coordinator", caseFindCoordinator},
}

func TestProtocol(t *testing.T) {
	t.Parallel()
	for _, kind := range brokerKinds {
		if kind == "cluster" || (*update && kind != "kafka") {
			continue // The cases speak to one node.
		}
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			b := sharedOfKind(t, kind)
			b.awaitCoordinators()
			for _, c := range protocolCases {
				t.Run(c.name, func(t *testing.T) {
					t.Parallel()
					tr := openTranscript(t, filepath.Join("testdata", "protocol", c.name+".txt"))
					c.run(dial(b.in(t), tr))
					tr.close(t)
				})
			}
		})
	}
}

// A transcript holds lines of "label: answer". A label that is noted again, at
// another version say, must get the same answer.
type transcript struct {
	path   string
	want   map[string]string
	noted  map[string]bool
	failed map[string]bool
	text   strings.Builder // Only with -update.
}

func openTranscript(t *testing.T, path string) *transcript {
	tr := &transcript{path: path, want: map[string]string{}, noted: map[string]bool{}, failed: map[string]bool{}}
	if *update {
		return tr
	}
	text, err := os.ReadFile(path)
	must(t, err)
	for line := range strings.Lines(string(text)) {
		label, answer, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": ")
		tr.want[label] = answer
	}
	return tr
}

func (tr *transcript) close(t *testing.T) {
	if *update {
		must(t, os.WriteFile(tr.path, []byte(tr.text.String()), 0o644))
	}
	for label := range tr.want {
		if !tr.noted[label] {
			t.Errorf("%s has %q, which the case never noted", tr.path, label)
		}
	}
}

// note checks an answer against the transcript.
func (s *session) note(label string, answer ...any) {
	s.t.Helper()
	if err := s.check(label, answer); err != nil && !s.transcript.failed[label] {
		s.transcript.failed[label] = true
		s.t.Error(err)
	}
}

// noteSoon is note for what Kafka does after it has replied.
func (s *session) noteSoon(label string, ask func() any) {
	s.t.Helper()
	if *update {
		time.Sleep(2 * time.Second)
	}
	eventually(s.t, func() error { return s.check(label, []any{ask()}) })
}

func (s *session) check(label string, answer []any) error {
	tr, got := s.transcript, words(answer...)
	if *update && !tr.noted[label] {
		tr.want[label] = got
		fmt.Fprintf(&tr.text, "%s: %s\n", label, got)
	}
	tr.noted[label] = true
	return need(got == tr.want[label], "%s (after %s)\n  answered: %s\n  Kafka:    %s", label, s.last, got, tr.want[label])
}

// words joins values with spaces.
func words(values ...any) string { return strings.TrimSuffix(fmt.Sprintln(values...), "\n") }

// code prints a Kafka error code by name.
type code int16

func (c code) String() string {
	if c == 0 {
		return "ok"
	}
	return kerr.TypedErrorForCode(int16(c)).Message
}

// quoted prints a nullable string.
func quoted(s *string) string {
	if s == nil {
		return "null"
	}
	return fmt.Sprintf("%q", *s)
}
