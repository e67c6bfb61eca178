package replay

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestAGridGivesWhatSeparateRunsDo(t *testing.T) {
	t.Chdir(t.TempDir())
	const common = "--serial --generator chat,skewed --num-requests 300 --capacity-tokens 50k,100k --output-file o "
	out, _, err := fixtureCommand(common + `--policy lru,tlru --report r --policy-grid tlru={"threshold":[2048,8192],"next_prompt_estimate":[0,1024]} ` +
		`--policy-grid tlru={"threshold":[8192],"next_prompt_estimate":[0]}`)
	if err != nil {
		t.Fatal(err)
	}
	const fields = "trace capacity_tokens policy policy_config hit_tokens"
	all := fixtureFields(t, "o", fields)
	if len(all) != 2*2*5 {
		t.Fatalf("%d results", len(all))
	}
	if _, _, err := fixtureCommand(common + `--policy tlru --policy-config {"next_prompt_estimate":1024,"threshold":8192}`); err != nil {
		t.Fatal(err)
	}
	// The last row of the overview has the four rates of that run.
	row := "\ntlru next_prompt_estimate=1024 threshold=8192"
	for i, alone := range fixtureFields(t, "o", fields) {
		if all[5*i+4] != alone {
			t.Errorf("the grid has %s, and a run alone %s", all[5*i+4], alone)
		}
		row += ` +\d+\.\d\d%`
	}
	if !regexp.MustCompile(`(?s)Hit rate by trace and capacity.*` + row + "\n$").MatchString(out) {
		t.Errorf("the tables are:\n%s", out)
	}
	if page := fixtureRead(t, "r"); !strings.Contains(page, "All traces") || !strings.Contains(page, "tlru next_prompt_estimate=0 threshold=2048: ") {
		t.Error("the report lacks the overview, or a line for each point")
	}
}

func TestTheFirstHalfChoosesAndTheSecondIsReportedApart(t *testing.T) {
	// In two blocks, LRU hits once more than FIFO in the first half, and once less in the second.
	var lines string
	for i, id := range strings.Fields("1 2 1 3 1 4 5 6  11 12 11 13 12 14 15 16") {
		lines += fixtureLine(1000*i, 512, 1, id)
	}
	fixtureFolder(t, "t", lines)
	out, _, err := fixtureCommand("--serial --halves --trace t --policy fifo,lru --capacity-tokens 1024 --output-file o")
	if err != nil {
		t.Fatal(err)
	}
	if got, want := fixtureFields(t, "o", "hit_tokens second_half_hit_tokens second_half_input_tokens"), []string{"1536 1024 4096", "1536 512 4096"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if want := "Most hits in the first half at 1024 tokens: lru, 25.00%, and in the second half 12.50%. Then fifo 12.50%."; !strings.Contains(out, want) {
		t.Errorf("want %q in\n%s", want, out)
	}
}
