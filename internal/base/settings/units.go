package settings

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Forever is the longest duration that Millis gives. It is short enough, at about
// a century, to be added to or taken from a present time in nanoseconds.
const Forever = 100 * 365 * 24 * time.Hour

// Millis converts a setting in milliseconds, saturating at Forever.
func Millis(ms int64) time.Duration {
	return time.Duration(max(min(ms, Forever.Milliseconds()), -Forever.Milliseconds())) * time.Millisecond
}

var (
	durationPart = regexp.MustCompile(`^(\d+(?:\.\d+)?)(ns|us|µs|ms|s|m|h|d|w)`)
	sizeForm     = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?$`)
)

// ParseDuration reads a non-negative duration such as 250ms, 36h, 7d or 1w2d.
func ParseDuration(text string) (time.Duration, error) {
	if text == "0" {
		return 0, nil
	}
	var total time.Duration
	for rest := text; ; {
		part := durationPart.FindStringSubmatch(rest)
		if part == nil {
			return 0, fmt.Errorf("%q is not a duration such as 500ms, 36h or 7d", text)
		}
		unit, times := part[2], time.Duration(1)
		switch unit {
		case "d":
			unit, times = "h", 24
		case "w":
			unit, times = "h", 7*24
		}
		d, err := time.ParseDuration(part[1] + unit)
		if err != nil || d > (Forever-total)/times {
			return 0, fmt.Errorf("%q is longer than the limit of 100 years", text)
		}
		total += d * times
		if rest = rest[len(part[0]):]; rest == "" {
			return total, nil
		}
	}
}

// ParseSize reads a number of bytes such as 4096, 512MiB or 2GB. KiB, MiB, GiB and TiB
// are powers of 1024, and the same without the i are powers of 1000.
func ParseSize(text string) (int64, error) {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil && n >= 0 {
		return n, nil
	}
	form := sizeForm.FindStringSubmatch(strings.ToLower(text))
	if form == nil {
		return 0, fmt.Errorf("%q is not a size such as 4096, 512MiB or 2GB", text)
	}
	size, _ := strconv.ParseFloat(form[1], 64) // The pattern has checked it; overflow gives +Inf.
	if form[2] != "" {
		base := 1000.0
		if form[3] != "" {
			base = 1024
		}
		size *= math.Pow(base, float64(1+strings.Index("kmgt", form[2])))
	}
	if size >= math.MaxInt64 {
		return 0, fmt.Errorf("%q is too large a size", text)
	}
	return int64(math.Round(size)), nil
}

// FormatSize writes a number of bytes for people, such as 1.5 MiB.
func FormatSize(n int64) string {
	if n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	size, unit := float64(n)/1024, 0
	for ; size >= 1024 && unit < 4; unit++ {
		size /= 1024
	}
	return fmt.Sprintf("%.1f %ciB", size, "KMGTP"[unit])
}

// FormatMillis writes whole days as such, and any other duration as Go does.
func FormatMillis(ms int64) string {
	if ms == 0 || ms%day != 0 {
		return Millis(ms).String()
	}
	return fmt.Sprintf("%dd", ms/day)
}
