package kafka

import (
	"fmt"
	"math"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestManualListsEveryRequest(t *testing.T) {
	manual := string(need(os.ReadFile("../../../docs/kafka.md")))
	served := 0
	for _, a := range apis {
		if a == nil {
			continue
		}
		served++
		versions := strconv.Itoa(int(a.min))
		if a.max > a.min {
			versions += fmt.Sprint("-", a.max)
		}
		size := fmt.Sprint(a.frameBytesMax>>10, " KiB")
		if a.frameBytesMax == math.MaxInt32 {
			size = "`socket.request.max.bytes`"
		} else if a.frameBytesMax >= 1<<20 {
			size = fmt.Sprint(a.frameBytesMax>>20, " MiB")
		}
		if row := fmt.Sprintf("| %d | %s | %s | %s |", a.key, kmsg.NameForKey(a.key), versions, size); !strings.Contains(manual, row) {
			t.Errorf("docs/kafka.md lacks the row %s", row)
		}
	}
	expect(t, "rows", len(regexp.MustCompile(`(?m)^\| \d+ \|`).FindAllString(manual, -1)), served)
}
