"""Why a file was refused or a result is in doubt: a code and its values, put into words only where it is shown."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral, Real
from typing import NamedTuple

from sentinode.errors import InputError
from sentinode.settings import Setting


class Words(NamedTuple):
    """A cause's words. In both texts, `{name}` is one of its values."""

    text: str
    #: For whoever runs the command, so pages leave it out. Each `{}` is one of `settings`.
    advice: str = ""
    settings: tuple[Setting, ...] = ()


@dataclass(frozen=True)
class Cause:
    """A code of `WORDS`, and its values. As text, it has the advice, with settings as this process spells them."""

    code: str
    values: "dict[str, str | int | float | Cause]" = field(default_factory=dict, hash=False)

    @classmethod
    def of(cls, code: str, /, **values: object) -> "Cause":
        """With values that JSON can hold. Paths and errors become text."""
        return cls(code, {name: _storable(value) for name, value in values.items()})

    def __post_init__(self) -> None:
        try:
            self.for_command()
        except (LookupError, TypeError) as error:
            raise ValueError(f"The cause {self.code!r} has no words for its values") from error

    def __str__(self) -> str:
        return self._worded(str)

    def for_command(self) -> str:
        """With flags, for the command's tables, whichever program writes them."""
        return self._worded(Setting.as_flag)

    def for_page(self) -> str:
        """For someone at a browser, who can change no setting and run no command."""
        return self._worded(None)

    def _worded(self, spell: Callable[[Setting], str] | None) -> str:
        row = WORDS[self.code]
        words = row(**self.values) if callable(row) else row
        values = {name: each._worded(spell) if isinstance(each, Cause) else each for name, each in self.values.items()}
        text = words.text.format(**values)
        if spell is None:
            return text
        advice = words.advice.format(*map(spell, words.settings), **values)
        return f"{text} {advice}" if advice else text


def _storable(value: object) -> str | int | float | Cause:
    if isinstance(value, Cause):
        return value
    if isinstance(value, Integral):
        return int(value)
    return float(value) if isinstance(value, Real) else str(value)


class FileError(InputError):
    """One file cannot be used. The message follows the file's name: "is empty." """

    def __init__(self, code: str, /, **values: object) -> None:
        self.cause = Cause.of(code, **values)
        super().__init__(str(self.cause))

    def __reduce__(self) -> tuple[Callable[[], "FileError"], tuple[()]]:
        return partial(FileError, self.cause.code, **self.cause.values), ()


def cause_of(error: Exception) -> Cause:
    """The cause of any error. One that has no code keeps its own words."""
    return error.cause if isinstance(error, FileError) else Cause.of("other", text=error)


_UNJUDGED = {
    "unreadable": "is in blank or corrupt tiles",
    "blurred": "is out of focus",
    "unusual_colour": "does not have the colours of H&E",
    "ink": "is covered by ink or dirt",
}
_REMEDIES = {"unreadable": "Copy the file again.", "blurred": "Scan the glass again, or look at that part."}


def _partly_judged(**missed_mm2: float) -> Words:
    parts = "; ".join(f"{area:.3g} mm² {_UNJUDGED[kind]}" for kind, area in missed_mm2.items())
    main_kind = "unreadable" if "unreadable" in missed_mm2 else max(missed_mm2, key=missed_mm2.__getitem__)
    return Words(f"was not all judged: {parts}. {_REMEDIES.get(main_kind, 'Look at the slide.')}")


_CONVERT = "Convert it to an RGB OME-TIFF with JPEG tiles, with the scanner's software or QuPath's convert-ome."
_COPY_OR_CONVERT = (
    "Copy it anew if the scanner's own software cannot open it either. Otherwise convert it to an RGB OME-TIFF."
)
_NEEDS_COLOUR = "The model needs a brightfield scan in 8-bit colour."
_NOT_A_NEGATIVE = "That is not a negative: look at the slide."
_GIVE_SPACING = ("Give the scanner's figure with {}.", (Setting("spacing_um"),))

#: A slide with one of these cautions is `partial`, although all the tissue that it shows was judged.
DOUBTS = ("focal_planes_missing", "gaps_unchecked")

#: Results store these codes and their values' names, so those stay. The words may change.
WORDS: dict[str, Words | Callable[..., Words]] = {
    "other": Words("{text}"),
    # What results of format versions 1 and 2 stored.
    "worded_earlier": Words("{text}", "{advice}"),
    # A file that cannot be opened. These follow its name, as all do down to the cautions.
    "missing": Words("does not exist."),
    "broken_link": Words("is a link to nothing."),
    "unreadable": Words("cannot be read: {detail}."),
    "folder": Words("is a folder, and not a slide."),
    "not_a_file": Words("is not a regular file."),
    "empty": Words("is empty. Copy it again."),
    "packed": Words("is packed. Unpack it first."),
    "name_not_utf8": Words("has a name that is not UTF-8, which OpenSlide cannot open. Rename it."),
    "unknown_format": Words("is not a slide in a known format. " + _COPY_OR_CONVERT),
    "unknown_to_openslide": Words(
        "is not a slide that OpenSlide reads, or lacks a file that belongs to it. " + _COPY_OR_CONVERT
    ),
    "damaged": Words("is damaged or cut short ({detail}). Copy it again."),
    "decoder_failed": Words("could not be read ({detail}). " + _COPY_OR_CONVERT),
    # A file that is no slide, or not one that can be read.
    "unsupported_format": Words("is in the {format} format, which is not supported. " + _CONVERT),
    "isyntax": Words(
        "is in Philips's iSyntax format, which is not supported. Convert it to TIFF or DICOM with Philips's software, "
        "or to OME-TIFF with isyntax2raw and raw2ometiff."
    ),
    "unsupported_compression": Words("is compressed with {compression}, which is not supported. " + _CONVERT),
    "unsupported_by_openslide": Words("is of a kind that OpenSlide does not read ({detail}). " + _CONVERT),
    "frames_off_grid": Words("has frames that do not lie on a grid, which is not supported. " + _CONVERT),
    "picture_too_large": Words("has over {limit:,} pixels in one piece. " + _CONVERT),
    "tile_too_large": Words(
        "has {width:,} x {height:,} px in one piece, and the limit is {limit:,} pixels. " + _CONVERT
    ),
    "several_images": Words(
        "holds {count} separate images. Export each as a file of its own, so that none is passed over."
    ),
    "other_dicom": Words("is a DICOM file, but not a whole-slide image."),
    "dicom_without_scan": Words(
        "is a DICOM label, overview or snapshot, with no level of a scan beside it. Copy all its files."
    ),
    "only_label": Words("holds only a label or an overview."),
    "missing_images": Words("lacks images that its OME-XML lists. Copy it again, or export it as a single file."),
    "missing_pages": Words("lacks pages that its description lists. Copy it again, or export it as a single file."),
    # Its colours.
    "grey": Words("is grey, or one channel of a fluorescence scan. " + _NEEDS_COLOUR),
    "fluorescence": Words("is a fluorescence scan. " + _NEEDS_COLOUR),
    "channels": Words("has {count} channels, as a fluorescence scan does. " + _NEEDS_COLOUR),
    "dark": Words("is dark all over, as a fluorescence scan is. " + _NEEDS_COLOUR),
    "colour_space": Words("holds {space} colours. " + _NEEDS_COLOUR),
    "not_whole_numbers": Words("holds floating-point or signed pixels. " + _NEEDS_COLOUR),
    "bit_depth": Words("holds {bits}-bit pixels. " + _NEEDS_COLOUR),
    "spare_bits": Words("has {bits}-bit values in a {file_bits}-bit file. " + _NEEDS_COLOUR),
    "near_black": Words("has {bits}-bit values in a 16-bit file, so it reads as near black. Export it as 8-bit RGB."),
    # Its size and spacing.
    "no_spacing": Words("does not record its microns per pixel.", *_GIVE_SPACING),
    "implausible_spacing": Words("records {recorded_um:.4g} µm per pixel, which is no scanner's.", *_GIVE_SPACING),
    "too_coarse": Words(
        "is too coarse: it has {has_um:.4g} µm per pixel, and {needs_um:g} is needed. "
        "Scan it at a higher magnification.",
        "If that figure is wrong, give the right one with {} and {}.",
        (Setting("spacing_um"), Setting("force_spacing", True)),
    ),
    "too_many_windows": Words(
        "has room for {count:,} windows, and the limit is {limit:,}.", "Raise {}.", (Setting("stride"),)
    ),
    "wrong_patch_size": Words(
        "is {has}, not {needs}. Resizing it blindly would change the magnification: cut it to size.",
        "To predict or evaluate, you can instead give its microns per pixel with {}, and its centre is scored.",
        (Setting("spacing_um"),),
    ),
    "each_patch": Words("Each patch of {name} {because}"),
    # A slide on a PACS.
    "pacs_failed": Words("could not be read: the PACS {detail}.", "Run again once it is back."),
    "pacs_not_given": Words("is on a PACS that was not named.", "Name it with {}.", (Setting("pacs"),)),
    "not_on_pacs": Words("is no longer on the PACS."),
    # A scan that did not end in a result.
    "no_tissue_read": Words("has no tissue that could be read. " + _COPY_OR_CONVERT),
    "scores_not_finite": Words(
        "gets scores that are not finite in {precision}.", "Try {}.", (Setting("precision", "fp32"),)
    ),
    "out_of_reach": Words("went out of reach as its scan began. Run again once it is back."),
    "folder_out_of_reach": Words("is out of reach. The results of the slides that it held stand."),
    "unreadable_to_end": Words("cannot be read to its end. Check its disk, and run again."),
    "changed_during_scan": Words("changed while it was being scanned. Run again once it is whole."),
    "changed_since_scan": Words("has been moved or changed since it was scanned."),
    "worker_failed": Words("failed on its worker: {detail}."),
    "not_writable": Words("was not scanned: {path} may not be written."),
    "in_the_way": Words(
        "was not scanned: {path} is in the way, and is no result that Sentinode knows.",
        "Move it, or change {}.",
        (Setting("out"),),
    ),
    "not_scanned_again": Words("was not scanned again: {detail}"),
    "earlier_result_stands": Words("{because} The earlier result stands."),
    "no_record": Words("has no readable record: {detail}"),
    # A result that is not of the whole slide.
    "no_tissue": Words("shows no tissue. " + _NOT_A_NEGATIVE),
    "under_one_window": Words("is smaller than one window. " + _NOT_A_NEGATIVE),
    "partly_judged": _partly_judged,
    "may_not_be_whole": Words("may not be whole. {because}"),
    # Cautions, which are whole sentences.
    "one_focal_plane": Words("The file has {count} focal planes, and only one was read. It may not be the sharpest."),
    "sharpest_focal_plane": Words(
        "The file has {count} focal planes, and only the sharpest, number {number}, was read."
    ),
    "focal_planes_missing": Words(
        "Only {found} of its {count} focal planes could be read, and the sharpest may be missing. Copy all its files."
    ),
    "gaps_unchecked": Words(
        "Some of its tiles are missing, and no other level shows whether they were glass. Copy all its files."
    ),
    "spacing_forced": Words(
        "The file records {recorded_um:.4g} µm per pixel, and was read as {given_um:g}. "
        "If the file is right, this result is wrong."
    ),
    "black_or_lost": Words(
        "In an uncompressed file, pure black cannot be told from lost data. "
        "If the scanner left those areas black, save the slide with compression, and scan that."
    ),
    "colour_drift": Words(
        "The tissue's colour is {deviations:.1f} standard deviations from the training data's.",
        "Check the model on labelled patches from this stain and scanner with `sentinode eval`.",
    ),
    "wide_stride": Words("Windows were {gap_mm:.2f} mm apart, and a smaller lesion can lie between them."),
    "approximate_sizes": Words("At this stride not every finding was measured, so some sizes are approximate."),
    "screen_missed": Words(
        "The screen cleared tissue in which the model then found tumour, so the model probed all the tissue."
    ),
    "synthetic_model": Words("This model learned from drawn, synthetic patches. Its results say nothing about tissue."),
    "quality_unchecked": Words(
        "Release 0.1.0 scanned this slide, and did not check its focus, ink or stain. It cannot be called clear."
    ),
}
