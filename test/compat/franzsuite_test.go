package compat

import (
	"cmp"
	"fmt"
	"os"
	"testing"

	"github.com/oncelog/oncelog/internal/testkit/testrig"
)

// TestFranzSuite runs franz-go's own integration tests against a server of its
// own. COMPAT_FRANZ is their -run pattern.
func TestFranzSuite(t *testing.T) {
	pattern := os.Getenv("COMPAT_FRANZ")
	if pattern == "" {
		t.Skip("run by make compat-franz")
	}
	b := private(t, brokerKinds[0])
	const needsOffsetsTopic = "^(TestConsumeRegex|TestConsumeRegexShareSkipsInternal|Test848RegexBrokerResolves)$" // oncelog keeps offsets in no topic such as __consumer_offsets.
	cmd := testrig.Command("go", "test", "-count=1", "-timeout=20m", "-run", pattern, "-skip", needsOffsetsTopic, "github.com/twmb/franz-go/pkg/kgo")
	if testing.Verbose() {
		cmd.Args = append(cmd.Args, "-v")
	}
	cmd.Env = append(os.Environ(), "KGO_SEEDS="+b.bootstrap(), fmt.Sprint("KGO_TEST_RF=", len(b.nodes)),
		"KGO_TEST_RECORDS="+cmp.Or(os.Getenv("KGO_TEST_RECORDS"), "50000"), "KGO_LOG_LEVEL="+cmp.Or(os.Getenv("KGO_LOG_LEVEL"), "none"))
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	must(t, cmd.Run())
}
