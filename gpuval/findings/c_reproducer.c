/* ---- 5. What is expected. ---- */

#define SAME_BITS (-1.0)

static const struct Element {
    const char *name;
    size_t output, offset; /* where its bytes are */
    enum { FLOAT, SIGNED, UNSIGNED } kind;
    size_t size;
    uint64_t expected, reported; /* the right bits and the wrong ones, when the fault was found */
    double slack; /* a value that is less than this from the expected one passes, since Vulkan allows for rounding */
} elements[] = {
$elements    {.name = NULL},
};

static uint64_t read_bits(const struct Element *element, char *outputs[]) {
    uint64_t bits = 0;
    memcpy(&bits, outputs[element->output] + element->offset, element->size);
    return bits;
}

static int64_t as_signed(const struct Element *element, uint64_t bits) {
    uint64_t sign = (uint64_t)1 << (8 * element->size - 1);
    return (int64_t)((bits ^ sign) - sign);
}

static double from_half(uint64_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent ? (fraction + 1024.0) * (1u << exponent) / (1 << 25) : fraction / (double)(1 << 24);
    if (exponent == 31) size = fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
}

static double as_number(const struct Element *element, uint64_t bits) {
    union { uint64_t bits; float single; double twice; } value = {bits};
    if (element->kind != FLOAT) return element->kind == SIGNED ? (double)as_signed(element, bits) : (double)bits;
    return element->size == 2 ? from_half(bits) : element->size == 4 ? value.single : value.twice;
}

static int is_right(const struct Element *element, uint64_t expected_bits, uint64_t got_bits) {
    if (expected_bits == got_bits || element->slack == SAME_BITS) return expected_bits == got_bits;
    if (element->kind != FLOAT && element->size == 8) return 0; /* a double cannot hold it */
    double expected = as_number(element, expected_bits), got = as_number(element, got_bits);
    if (isnan(expected) || isnan(got)) return isnan(expected) && isnan(got);
    return got == expected || (got > expected ? got - expected : expected - got) < element->slack;
}

static void print_value(const char *before, const struct Element *element, uint64_t bits) {
    if (element->kind == SIGNED) printf("%s%lld", before, (long long)as_signed(element, bits));
    if (element->kind == UNSIGNED) printf("%s%llu", before, (unsigned long long)bits);
    if (element->kind != FLOAT) return;
    int digits = element->size == 8 ? 17 : 9;
    printf("%s%.*g (0x%0*llx)", before, digits, as_number(element, bits), 2 * (int)element->size, (unsigned long long)bits);
}

/* Compare each element with the original's on this device, or with the table if that is NULL. Return the status. */
static int compare(char *of_original[], char *outputs[]) {
    int wrong = 0, count = 0;
    for (const struct Element *element = elements; element->name; element++, count++) {
        uint64_t expected = of_original ? read_bits(element, of_original) : element->expected;
        uint64_t got = read_bits(element, outputs);
        int passes = is_right(element, expected, got);
        wrong += !passes;
        printf("%s %s", passes ? "right" : "WRONG", element->name);
        print_value(": expected ", element, expected);
        print_value(", got ", element, got);
        if (!passes && got != element->reported) print_value("; the report has ", element, element->reported);
        printf("\n");
    }
    if (wrong) printf("FAULT: %d of %d values are wrong\n", wrong, count);
    else printf("The fault does not show on this device.\n");
    return wrong ? EXIT_FAULT : EXIT_RIGHT;
}

int main(int argc, char *argv[]) {
    static char *outputs[$version_count][$output_count];
    open_device(argc > 1 ? argv[1] : NULL, $device_name);
$runs
    int status = compare($first_outputs, outputs[$last]);
    fflush(stdout);
    close_device();
    return status;
}
